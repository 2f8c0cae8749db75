"""Following a source, and mirroring out, over HTTP and SSH."""

import re
import shutil
from datetime import timedelta

import pytest
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from core.accounts import people
from core.mirror import sync
from core.mirror.models import Project
from gitbridge import following, jobs, mirroring, remotes, ssh_keys
from ocxlib import site
from ocxlib.errors import OcxError
from ocxlib.fossil import administration, checkins
from ops import needs_you
from releases.models import Request
from runs.models import Run
from tests.gitbridge.support import SECRET, USER, Git, ssh_forge
from tests.gitbridge.test_importer import assert_sound, check_in, tips
from tests.support import as_read, free_port
from tests.support.damage import away

SETTINGS = "/projects/shop/git/settings/"


def save(server, form, **fields):
    sent = {"save": form} | {f"{form}-{name}": value for name, value in fields.items()}
    return server.browser("admin").post(SETTINGS, sent, follow=True).text


def sweep():
    """What the worker's tasks do. A job's own process would not see the test's database."""
    following.queue_if_due("shop")
    jobs.run_queued()
    sync.catch_up(project := Project.objects.get(name="shop"))
    if mirroring.is_due(project):
        mirroring.push(project)


def needed():
    waiting, _ = needs_you.items(people.actor(Project.objects.get(name="shop"), "admin"))
    return {item.title: item.detail for item in waiting if "git" in item.title}


def later(monkeypatch, minutes):
    then = timezone.now() + timedelta(minutes=minutes)
    monkeypatch.setattr(timezone, "now", lambda: then)


@pytest.fixture
def copy(source):
    (path := source.path.parent / "copy.git").mkdir()
    Git(path)("init", "-q", "--bare", "--template=")
    return Git(path)


def test_it_follows_on_a_schedule_and_by_its_webhook_with_a_kept_token(server, source, private, monkeypatch):
    page = save(server, "follow", minutes=5, git_user=USER, git_token=SECRET)
    assert "s3cret" not in page
    hook = re.search(r'id="hook"[^>]*>http://[^/]+(\S+)<', page)[1]
    sweep()
    first, second = source("rev-parse", "main"), source.commit({"a": "2"})
    sweep()
    assert tips(private.shop, "main") == [first]
    assert Client().post(hook + "x").status_code == 404
    assert Client(enforce_csrf_checks=True).post(hook, "{}", "application/json").status_code == 202
    sweep()
    assert tips(private.shop, "main") == [second]
    save(server, "follow", minutes=1)
    sweep()
    third = source.commit({"a": "3"})
    later(monkeypatch, 2)
    sweep()
    assert tips(private.shop, "main") == [third]
    assert b"s3cret" not in b"".join(each.read_bytes() for each in private.shop.path.parent.iterdir())

    save(server, "follow", minutes=1, git_user=USER, git_token="expired")
    sweep()
    assert "Authentication failed" in needed()["Following the git source fails"]
    server.browser("admin").post(f"{SETTINGS}following/")
    assert needed() == {}
    assert Client().post(hook).status_code == 404


def test_a_kept_user_or_token_stays_when_only_the_other_is_typed(server, private, copy, bring):
    mirror = {"target": f"{private.url}/copy.git", "branches": "*"}
    for typed in ({"git_user": "typo", "git_token": SECRET}, {"git_user": USER}, {"git_token": SECRET}):
        save(server, "follow", minutes=0, **typed)
        save(server, "mirror", **mirror, **typed)
    assert bring(f"{private.url}/shop".replace("//", f"//{USER}@")) == "Nothing is new."
    found = remotes.of("shop")
    for kept in (found.following.source, found.mirroring.target):
        assert (kept.user, kept.password) == (USER, SECRET)


def test_following_ends_with_its_admins_rights(server, source, shop):
    save(server, "follow", minutes=5)
    administration.set_user(shop.repository, "admin", "o")
    source.commit({"a": "2"})
    sweep()
    assert "no admin of shop" in following.problem("shop")
    assert tips(shop, "main") != [source("rev-parse", "main")]


def test_followed_commits_start_runs_and_stages_once_an_admin_lets_them(each_fossil, server, source, shop):
    def update():
        before = Run.objects.count()
        following.want_update("shop")
        sweep()
        runs = Run.objects.order_by("position")[before:]
        return sorted((run.pattern, run.checkin_branch, run.request.get("tag")) for run in runs)

    shop.pattern("test", command=["true"], on=["*"])
    shop.pattern("deploy", command=["true"], on=["main"])
    shop.pattern("publish", command=["true"], on_tags=["v*"])
    shop.app("site", on=["main"])
    source.branch("stale", {"b": "1"})
    source("tag", "v0")
    save(server, "follow", minutes=0)
    assert update() == []
    save(server, "follow", minutes=0, starts_runs="on")
    assert update() == []
    source("checkout", "-q", "-b", "feature")
    source.commit({"a": "2"})
    tip = source.commit({"a": "3"})
    source("checkout", "-q", "main")
    source("branch", "level")
    assert update() == [("test", "feature", None)]
    assert Run.objects.get().checkin == checkins.resolve(shop.repository, tip)
    source("merge", "-q", "--ff-only", "feature")
    source("tag", "-a", "-m", "The first", "v1")
    assert update() == [("deploy", "main", None), ("publish", "main", "v1"), ("test", "main", None)]
    assert Request.objects.count() == 1
    assert update() == []
    sync.rebuild(Project.objects.get(name="shop"))
    assert Run.objects.count() == 4
    source("branch", "-D", "stale")
    update()
    assert "dropped/" not in server.browser("admin").get("/projects/shop/changes/").text


def test_the_chosen_refs_are_mirrored_and_never_by_force(server, source, private, copy, back, monkeypatch):
    shop, address = private.shop, f"{private.url}/copy.git"
    check_in(shop, "main", "left", branch="private")
    assert "Nothing would be pushed" in save(server, "mirror", target=address)
    assert "must begin with" in save(server, "mirror", target=str(copy.path), branches="*")
    save(server, "mirror", target=address, branches="main, release-*", tags="v*")
    sweep()
    assert "may write to it" in needed()["The git mirror is behind"]
    save(server, "mirror", target=address, branches="main, release-*", tags="v*", git_user=USER, git_token=SECRET)
    sweep()
    assert needed() == {}
    assert copy.ids() == source.ids()

    theirs = copy("commit-tree", "-p", "main", "-m", "Theirs", "main^{tree}")
    copy("update-ref", "refs/heads/main", theirs)
    check_in(shop, "main", "ours")
    check_in(shop, "main", "fix", branch="release-1")
    sweep()
    assert "refused main (fetch first). It has work there" in needed()["The git mirror is behind"]
    assert copy.ids() == {"refs/heads/main": theirs, "refs/heads/release-1": back()("rev-parse", "release-1")}
    copy("update-ref", "refs/heads/main", "main^")
    later(monkeypatch, 2)
    sweep()
    assert needed() == {}
    assert copy("rev-parse", "main") == back()("rev-parse", "main")

    save(server, "mirror", target=f"{private.url}/shop", branches="main")
    sweep()
    assert "asks who you are" in mirroring.problem("shop")


def test_a_mirror_is_not_called_complete_while_a_chosen_name_matches_nothing(server, source, private, copy):
    def page():
        sweep()
        return as_read(server.browser("admin").get(SETTINGS).text)

    check_in(private.shop, "main", "work", branch="work")
    mirror = {"target": f"{private.url}/copy.git", "git_user": USER, "git_token": SECRET}
    save(server, "mirror", **mirror, branches="Main, work", tags="main")
    assert "has no branch Main and no tag main." in page()
    assert "every chosen" not in save(server, "mirror", **mirror, branches="main, w*", tags="*")
    assert "It has every chosen" in page()


def test_a_project_can_follow_the_source_that_it_is_mirrored_to(server, source, private, back):
    source("config", "receive.denyCurrentBranch", "updateInstead")
    secret = {"git_user": USER, "git_token": SECRET}
    save(server, "follow", minutes=0, **secret)
    save(server, "mirror", target=f"{private.url}/shop", branches="*", **secret)
    for turn in range(2):
        ours = check_in(private.shop, "main", f"ours{turn}")
        sweep()
        theirs = source.sign(source.commit({"a": f"theirs {turn}"}))
        following.want_update("shop")
        sweep()
        assert tips(private.shop, "main", "upstream/main") == [theirs, ""]
        assert checkins.parent(private.shop.repository, checkins.tip(private.shop.repository, "main")) == ours
    assert back().ids() == source.ids()
    assert needed() == {}
    assert_sound(private.shop)


def test_a_name_that_git_forbids_goes_to_the_source_once_and_comes_back_as_itself(server, source, private):
    shop, secret = private.shop, {"git_user": USER, "git_token": SECRET}
    shop.pattern("tagged", command=["true"], on_tags=["v*"])
    save(server, "follow", minutes=0, starts_runs="on", **secret)
    save(server, "mirror", target=f"{private.url}/shop", branches="*", tags="*", **secret)
    ours = check_in(shop, "main", "ours", branch="two words")
    check_in(shop, "main", "nested", branch="main/nested")
    shop.tag(checkins.tip(shop.repository, "main"), "v4 ü", sender="admin")
    for _ in range(3):
        sweep()
        following.want_update("shop")
    names = {"refs/heads/main", "refs/heads/two_words", "refs/heads/main_nested", "refs/tags/v4_ü"}
    assert source.ids().keys() == names
    assert Run.objects.filter(pattern="tagged").count() == 1

    source("checkout", "-q", "two_words")
    theirs = source.commit({"theirs": "1"})
    source("checkout", "-q", "main")
    sweep()
    assert tips(shop, "two words") == [theirs]
    assert checkins.parent(shop.repository, checkins.tip(shop.repository, "two words")) == ours
    assert source.ids().keys() == names
    assert_sound(shop)


def test_ssh_uses_the_projects_own_key_and_holds_a_host_to_its_first(server, source, copy, bring, tmp_path):
    host = source.path.parent, free_port(), tmp_path / "keys"
    with ssh_forge(*host) as url:
        with pytest.raises(OcxError, match="as a deploy key: ssh-ed25519 ") as refused:
            bring(address := f"{url}/shop")
        host[2].write_text(key := str(refused.value).rpartition(": ")[2])
        assert bring(address) == "Imported 1 commit."
        assert key in save(server, "mirror", target=f"{url}/copy.git", branches="*")
        sweep()
        assert copy.ids() == source.ids()
    assert ssh_keys.public("demo") != key
    with ssh_forge(*host):
        with pytest.raises(OcxError, match="not the one that OCX saw first"):
            bring(address)
        server.browser("admin").post(f"{SETTINGS}forget-hosts/")
        assert bring(address) == "Nothing is new."


def test_a_branch_that_the_source_has_merged_and_deleted_does_not_come_back(server, source, private):
    def update():
        following.want_update("shop")
        sweep()

    settings = {"target": f"{private.url}/shop", "branches": "*", "git_user": USER, "git_token": SECRET}
    save(server, "follow", minutes=0, git_user=USER, git_token=SECRET)
    save(server, "mirror", **settings)
    check_in(private.shop, "main", "ours", branch="work")
    sweep()
    source("update-ref", "refs/heads/work", source("commit-tree", "-p", "work", "-m", "Theirs", "work^{tree}"))
    update()
    source("branch", "-D", "work")
    update()
    save(server, "mirror", **settings)
    sweep()
    assert list(source.ids()) == ["refs/heads/main"]
    assert needed() == {}


def test_a_fork_or_a_clone_of_the_same_name_does_not_take_the_project_over(server, source, private, bring, tmp_path):
    save(server, "follow", minutes=0, git_user=USER, git_token=SECRET)
    source("clone", "-q", "--template=", ".", str(tmp_path / "shop"))
    theirs, before = Git(tmp_path / "shop").commit({"a": "theirs"}), remotes.of("shop")
    with pytest.raises(OcxError, match=f"shop comes from {private.url}/shop. .* --replace-source"):
        bring(tmp_path / "shop")
    form = {"source": f"{private.url}/fork/shop.git"}
    assert "shop comes from" in server.browser("admin").post(reverse("git-imports"), form).text
    assert (remotes.of("shop"), tips(private.shop, "main")) == (before, [source("rev-parse", "main")])

    assert f"now {tmp_path}/shop, and was {private.url}/shop." in bring(tmp_path / "shop", replace_source=True)
    assert tips(private.shop, "main") == [theirs]
    assert remotes.of("shop").following.source.address == f"{tmp_path}/shop"


def test_nor_does_a_bare_clone_beside_its_folder(source, shop, bring):
    source("clone", "-q", "--bare", "--template=", ".", f"{source.path}.git")
    with pytest.raises(OcxError, match="comes from"):
        bring(f"{source.path}.git")


def test_following_goes_on_after_a_change_of_source_is_cancelled(server, source, shop, bring, tmp_path):
    save(server, "follow", minutes=0)
    sweep()
    source("clone", "-q", "--template=", ".", str(tmp_path / "moved"))
    commit = (moved := Git(tmp_path / "moved")).commit({"a": "2"})

    def cancel(*_):
        if shop.repository.setting("ocx-git-source") == str(moved.path):
            jobs.cancel("shop")

    with pytest.raises(OcxError, match="cancelled"):
        bring(moved, replace_source=True, progress=cancel)
    following.want_update("shop")
    sweep()
    assert (jobs.last("shop").state, tips(shop, "main")) == ("succeeded", [commit])


def test_remotes_do_not_pass_to_another_project_of_that_name(server, shop):
    save(server, "mirror", target="http://localhost/never-asked", branches="*")
    assert remotes.of("shop").mirroring
    shutil.copytree(remotes.folder_of("shop"), remotes.folder_of("demo"))
    assert not remotes.of("demo").mirroring


def test_the_dashboard_updates_only_from_the_folder_that_was_named_at_the_terminal(server, shop, tmp_path):
    admin = server.browser("admin")
    admin.post(f"{SETTINGS}update/")
    assert jobs.queued() == ["shop"]
    jobs.cancel("shop")
    shop.sql("UPDATE config SET value = ? WHERE name = 'ocx-git-source'", str(tmp_path))
    for page in (admin.post(f"{SETTINGS}update/", follow=True).text, save(server, "follow", minutes=1)):
        assert "Update it once on the server" in page
    assert jobs.queued() == []


def test_a_webhooks_update_that_failed_is_tried_again(server, source, private, monkeypatch):
    save(server, "follow", minutes=0, git_user=USER, git_token=SECRET)
    sweep()
    new = source.commit({"a": "2"})
    following.want_update("shop")
    with away(source.path):
        sweep()
    sweep()
    assert jobs.last("shop").state == "failed"
    with away(source.path):
        later(monkeypatch, 6)
        sweep()
    later(monkeypatch, 6)
    sweep()
    assert jobs.last("shop").failures == 2
    later(monkeypatch, 6)
    sweep()
    assert tips(private.shop, "main") == [new]


def test_dismissing_the_import_of_a_detached_project_keeps_its_settings(server, shop):
    save(server, "mirror", target="http://localhost/never-asked", branches="*")
    attached = site.load()
    attached.model_copy(update={"projects": attached.projects[:1]}).save()
    jobs.dismiss("shop")
    attached.save()
    assert remotes.of("shop").mirroring
