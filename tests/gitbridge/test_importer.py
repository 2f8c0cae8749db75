"""Imports and updates, judged by what Fossil holds and by what git gets back."""

import html
import os
import random
import re
import shlex
import subprocess
from dataclasses import replace

import psutil
import pytest
from click.testing import CliRunner

from core.mirror import audit, projects, sync
from core.mirror.models import Checkin, Post, Project, WikiVersion
from gitbridge import batch, commands, commits, history, jobs, origin, remotes, sources, transport
from ocxlib import paths, site
from ocxlib.errors import Busy, NotAllowed, OcxError
from ocxlib.fossil import artifacts, cards, checkins, program, users
from releases.models import Request
from runs.models import Run
from tests.gitbridge.support import SECRET, USER, Git, forge, tangled
from tests.support import block
from tests.support.repo import Repo, password
from tests.support.stack import arguments_of


def tips(repo, *names):
    """The commit at each of these names, as Fossil resolves them."""
    entries = history.entries(repo.repository)
    return [entries[tip].commit or tip if (tip := checkins.tip(repo.repository, name)) else "" for name in names]


def assert_sound(repo):
    """Each check-in is on one branch alone, there is one for each commit, and the mirror agrees."""
    entries = history.entries(repo.repository)
    sql = """SELECT uuid, group_concat(substr(tagname, 5)) FROM tagxref JOIN tag USING (tagid) JOIN blob USING (rid)
             WHERE tagtype = 2 AND tagname GLOB 'sym-*' GROUP BY rid"""
    branches = {name: each.branch for name, each in entries.items()}
    assert dict(repo.repository.query(sql)) == branches
    assert dict(Checkin.objects.filter(project="shop").values_list("artifact__hash", "branch")) == branches
    commits = [each.commit for each in entries.values() if each.commit]
    assert len(set(commits)) == len(commits)
    assert sum(not each.parents for each in entries.values()) == 1
    assert audit.findings(Project.objects.get(name="shop")) == []


def check_in(repo, on, path, branch=""):
    parent = checkins.resolve(repo.repository, on)
    files = (*checkins.files(repo.repository, parent), artifacts.File(path, cards.name_of(b"local")))
    tags = [("*", "branch", "*", branch), ("*", f"sym-{branch}", "*"), ("-", f"sym-{on}", "*")] * bool(branch)
    checkin = artifacts.Checkin(
        date=checkins.date_after(repo.repository, parent), user="admin", comment="Local", files=files, parents=(parent,)
    )
    return repo.push("admin", b"local", replace(checkin, tags=tuple(artifacts.Tag(*tag) for tag in tags)))


def test_a_tangled_history_comes_back_commit_for_commit(each_fossil, tmp_path, bring, back):
    source = tangled(tmp_path / "tangled")
    source("update-ref", "refs/pull/1/head", source("commit-tree", "-p", "main", "-m", "Proposed", "main^{tree}"))
    assert bring(source, " Shop ") == "Imported 9 commits."
    clone = back()
    clone("fsck", "--strict")
    assert clone.ids() == source.ids()
    assert clone("describe", "open") == source("describe", "open")
    assert clone("symbolic-ref", "HEAD") == "refs/heads/main"
    with Repo(site.load().project("shop").path, create=False) as shop:
        names = ("main", "level", "open", "feature/größe", "v1.0", "v2", "only-tagged")
        assert tips(shop, *names, "trunk") == [*source("rev-parse", *(f"{each}^0" for each in names)).split(), ""]
        tree = shop.tree(checkins.resolve(shop.repository, "v1.0"))
        assert tree["link"] == (("l", "naïve/日本語 file.txt".encode()))
        assert tree["run.sh"] == (("x", b""))
        assert b"src/4.txt" in shop.fossil("ls", "-r", "main", "-R", shop.path)
        admin = users.find(shop.repository, "admin")
        assert admin.capabilities == "s"
        assert users.password_matches(shop.repository, admin, password("admin")) is True
        last = shop.repository.last_receipt()
        assert bring(source) == "Nothing is new."
        assert shop.repository.last_receipt() == last
        assert_sound(shop)


def test_branches_follow_a_fast_forward_a_force_push_and_a_deletion(each_fossil, source, shop, bring, back):
    first = source("rev-parse", "main")
    source.branch("feature", {"b": "1"})
    source("tag", "moving")
    bring(source)
    agent = check_in(shop, "feature", "agent", branch="ocx/1234")
    source("merge", "-q", "feature")
    source("tag", "-f", "moving")
    assert bring(source) == "No commit is new. Branches or tags have moved."
    assert tips(shop, "main", "feature", "moving", "ocx/1234") == [source("rev-parse", "main")] * 3 + [agent]
    assert_sound(shop)
    source("branch", "-D", "feature")
    source("tag", "-d", "moving")
    source("reset", "-q", "--hard", first)
    rewritten = source.commit({"c": "1"}, GIT_COMMITTER_DATE="2001-01-01T00:00:00Z")
    assert bring(source) == "Imported 1 commit. What the source no longer has is now on dropped/main."
    shop.fossil("rebuild", shop.path)
    assert tips(shop, "main", "feature", "moving") == [rewritten, "", ""]
    refs = back().refs()
    assert list(refs) == ["refs/heads/main", "refs/heads/ocx/1234"]
    assert refs["refs/heads/main"] == rewritten
    assert_sound(shop)


def test_a_clone_matches_the_source_whatever_that_does_to_its_branches(source, shop, bring, back):
    dice, commits = random.Random(0), [source("rev-parse", "main")]
    for turn in range(5):
        for step in range(3):
            parents = [word for each in {dice.choice(commits), dice.choice(commits[-2:])} for word in ("-p", each)]
            commits.append(source("commit-tree", *parents, "-m", f"{turn} {step}", "main^{tree}"))
            name = dice.choice(["heads/main", "heads/a", "heads/b", "heads/c", "tags/v"])
            source("update-ref", f"refs/{name}", dice.choice([commits[-1], dice.choice(commits)]))
        source("update-ref", "-d", f"refs/heads/{dice.choice('abc')}")
        bring(source)
        assert_sound(shop)
        refs = source.refs()
        assert tips(shop, *(ref.split("/")[2] for ref in refs)) == list(refs.values())
    shop.fossil("rebuild", shop.path)
    assert_sound(shop)
    assert back().refs() == source.refs()


def test_local_work_keeps_its_branch_even_if_it_comes_during_the_update(source, shop, bring):
    made = []
    theirs = source.commit({"a": "2"})

    def meanwhile(step, *_):
        if step == "Importing commits" and not made:
            made.append(check_in(shop, "main", "ours"))

    assert "main has check-ins of its own, so the source's are on upstream/main" in bring(source, progress=meanwhile)
    assert tips(shop, "main", "upstream/main") == [made[0], theirs]
    later = source.commit({"a": "3"})
    bring(source)
    assert tips(shop, "main", "upstream/main") == [made[0], later]
    assert_sound(shop)


def test_an_agents_branch_goes_to_the_source_and_comes_back(source, shop, bring, back):
    check_in(shop, "main", "merged", branch="ocx/1")
    source.commit({"a": "2"})
    source("pull", "-q", "--no-rebase", "--no-edit", back().path, "ocx/1")
    assert bring(source) == "Imported 2 commits."
    assert back().refs()["refs/heads/main"] == source("rev-parse", "main")

    source.sign(source.commit({"a": "3"}))
    bring(source)
    picked = check_in(shop, "main", "picked", branch="ocx/2")
    source("pull", "-q", "--ff-only", back().path, "ocx/2")
    assert bring(source) == "Imported 1 commit."
    assert back()("rev-parse", "main", "ocx/2").split() == [source("rev-parse", "main")] * 2
    assert checkins.tip(shop.repository, "ocx/2") == picked
    assert_sound(shop)


def test_history_starts_nothing_and_its_files_say_nothing(each_fossil, server, source, shop, bring, back):
    shop.pattern("test", command=["true"], on=["*"])
    shop.app("site", on=["*"])
    waiting = shop.shell("true")
    post = shop.draft(block("run", command=["id"], checkout=False), user="admin").encode()
    page = artifacts.WikiPage(
        date=artifacts.next_date(), user="admin", name="run/evil", text=block("pattern", command=["id"])
    ).encode()
    signed = b"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA1\n\n%s-----BEGIN PGP SIGNATURE-----\n" % post
    source.commit({"post": post, "page": page, "signed": signed, "wrapped": b"#ocx wrapped\n" + post})
    bring(source)
    assert back().refs() == source.refs()
    assert list(origin.notes(shop.repository)) == ["page", "post", "signed", "wrapped"]
    shop.fossil("rebuild", shop.path)
    source.commit({"a": "after OCX's last write"})
    bring(source)
    sync.rebuild(Project.objects.get(name="shop"))
    assert [run.hash for run in Run.objects.all()] == [waiting]
    assert Request.objects.count() == 0
    assert Post.objects.count() == 1
    assert WikiVersion.objects.filter(name="run/evil").count() == 0
    assert_sound(shop)
    ours = check_in(shop, "main", "ours")
    server.sync()
    assert Run.objects.filter(cause=ours).count() == 1
    assert Request.objects.count() == 1


def test_a_clone_gives_the_branches_that_it_has_only_from_its_origin(source, bring, back, tmp_path):
    side, nested = source.branch("side", {"s": "1"}), source.branch("fix/one", {"f": "1"})
    source("clone", "-q", ".", str(tmp_path / "clone"))
    clone = Git(tmp_path / "clone")
    ahead = clone.commit({"own": "1"})
    bring(clone)
    assert back().ids() == {"refs/heads/main": ahead, "refs/heads/side": side, "refs/heads/fix/one": nested}
    assert bring(clone) == "Nothing is new."


def test_a_branch_that_a_followed_clone_has_from_its_origin_starts_runs_only_once_it_moves(
    source, bring, server, tmp_path
):
    source("clone", "-q", ".", str(tmp_path / "clone"))
    bring(clone := Git(tmp_path / "clone"))
    with remotes.editing("shop") as found:
        found.following = remotes.Following(source=sources.Source(str(clone.path)), login="admin", starts_runs=True)
    with Repo(site.load().project("shop").path, create=False) as shop:
        shop.pattern("test", command=["true"], on=["*"])
    server.sync()
    for count, files in enumerate([{"old": "1"}, {"new": "1"}]):
        source("checkout", "-q", "-B", "side")
        source.commit(files)
        clone("fetch", "-q")
        bring(clone)
        server.sync()
        assert Run.objects.count() == count


def test_a_clone_from_ocx_does_not_give_its_branches_back(source, shop, bring, back):
    shop.commit({"a": "1", "b": "2"}, branch="Fix the thing", sender="admin", parent="main")
    source("remote", "add", "origin", "http://ocx.example/git/shop.git")
    source("fetch", "-q", str(back().path), "+refs/heads/*:refs/remotes/origin/*")
    assert bring(source) == "Nothing is new."


def test_git_is_not_given_a_merge_that_is_only_being_tried(repo, server, back):
    repo.commit({"a": "1"})
    tried = repo.commit({"a": "2"}, branch="ocx/merging/a-b")
    assert "refs/heads/ocx/merging/a-b" in back("demo").ids()
    tags = tuple(artifacts.Tag("+", name, tried) for name in ("closed", "hidden"))
    repo.push("admin", artifacts.Control(date=artifacts.next_date(), user="admin", tags=tags))
    assert list(back("demo").ids()) == ["refs/heads/trunk"]


def test_what_is_left_out_is_named(source, shop, bring, monkeypatch):
    monkeypatch.setattr(commits, "LARGEST_FILE", 1000)
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    source.commit({"film.mp4": pointer, "huge": "x" * 1001, os.fsdecode(b"caf\xe9"): "", ".fslckout": "", "z": "z"})
    source("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/lib")
    source("commit", "-q", "-m", "A submodule")
    source("tag", "a-blob", "main:a")
    source("tag", "main")
    bring(source)
    notes = origin.notes(shop.repository)
    named = [".fslckout", "a-blob", "caf\ufffd", "film.mp4", "huge", "main", "vendor/lib"]
    assert sorted(notes) == named
    assert "new ids" in notes["huge"]
    assert "submodule" in notes["vendor/lib"]
    assert "LFS" in notes["film.mp4"]
    assert list(shop.tree(checkins.resolve(shop.repository, "main"))) == ["a", "film.mp4", "z"]


def test_the_command_imports_a_folder_and_prints_the_password_once(server, source, monkeypatch):
    def typed():
        return CliRunner().invoke(commands.project, ["import", "shop/", "--name", "My Shop"], catch_exceptions=False)

    monkeypatch.setattr(commands, "set_up_django", lambda **_: None)
    monkeypatch.chdir(source.path.parent)
    source.commit({"film.mp4": "version https://git-lfs.github.com/spec/v1\n"})
    said = re.fullmatch(r"Imported 2 commits.\n(  film.mp4: An LFS.*\n)The Setup user .*: (\S+)\n", typed().stdout)
    with Repo(site.load().project("my-shop").path, create=False) as shop:
        assert users.password_matches(shop.repository, users.find(shop.repository, "admin"), said[2])
    assert typed().stdout == f"Nothing is new.\n{said[1]}"


def test_an_import_that_is_cut_off_leaves_nothing_and_an_update_continues(source, bring, back, monkeypatch):
    def cut_off(step, done, _):
        if step == "Importing commits" and done == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(batch, "_ARTIFACTS", 3)
    for attempt, rest in (("import", 5), ("update", 3)):
        for number in range(4):
            source.commit({"a": f"{attempt} {number}"})
        with pytest.raises(KeyboardInterrupt):
            bring(source, progress=cut_off)
        assert "start it again" in jobs.everything()["shop"].text
        if attempt == "import":
            assert [*paths.inside("projects").iterdir(), *paths.inside("git").glob("*/")] == []
            assert not projects.is_listed("shop")
        else:
            (paths.inside("git") / "shop/upstream.git/refs/heads/main.lock").touch()
        assert bring(source) == f"Imported {rest} commits."
    assert back().refs() == source.refs()


def test_a_kill_just_before_the_project_is_listed_does_not_block_its_name(source, bring):
    made = paths.inside("git/shop/new") / "project.fossil"
    made.touch()
    (paths.inside("projects") / "shop.fossil").hardlink_to(made)
    assert bring(source) == "Imported 1 commit."


def test_credentials_serve_one_fetch_and_the_operators_settings_none(tmp_path, source, bring, monkeypatch, caplog):
    (tmp_path / ".gitconfig").write_text(f"[credential]\nhelper = !touch {tmp_path}/asked\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))
    with forge(source.path.parent, keys=tmp_path / "keys") as site_of:
        address, site_of.private = f"{site_of.url}/shop", True
        with_secret = address.replace("//", f"//{USER}:s3cret%2Ft%40ken@")
        with pytest.raises(OcxError, match="SSL_CERT_FILE"):
            bring(with_secret)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "keys/fullchain.pem"))
        with pytest.raises(OcxError, match=r"Authentication failed.*a token") as refused:
            bring(with_secret.replace("ken@", "ken2@"))
        site_of.cuts = True
        with pytest.raises(OcxError, match="Cannot fetch"):
            bring(with_secret)
        assert not projects.is_listed("shop")
        site_of.cuts = False
        bring(with_secret)
        with pytest.raises(OcxError, match="asks who you are"):
            bring(address)
        site_of.open.clear()
        monkeypatch.setattr(transport, "_SILENT_SECONDS", 0.1)
        with pytest.raises(OcxError, match="sent nothing"):
            bring(address)
    kept = [path.read_bytes() for path in paths.data().rglob("*") if path.is_file()]
    assert [each for each in [*kept, caplog.text.encode(), str(refused.value).encode()] if b"s3cret" in each] == []
    assert not (tmp_path / "asked").exists()


def test_refusals_name_their_cause(tmp_path, source, shop, bring):
    source.commit({"a": "2"})
    source("clone", "-q", "--depth=1", f"file://{source.path}", tmp_path / "shallow")
    other = Git.new(tmp_path / "other")
    for folder, name, cause in (
        (other, "new", "no branch with a commit"),
        (tmp_path / "shallow", "new", "only part of its history"),
        (tmp_path / "forge", "new", "does not appear to be a git repository"),
        (tmp_path / "nowhere", "new", "no folder"),
        (source, "Demo", "not from git"),
        (source, "!", "needs a letter"),
    ):
        with pytest.raises(OcxError, match=cause):
            bring(folder, name)
    other.commit({"unrelated": ""})
    with pytest.raises(OcxError, match="shares no commit"):
        bring(other, replace_source=True)
    assert jobs.last("shop").status == "ready"
    with pytest.raises(NotAllowed, match="no admin of shop"):
        bring(source, login="dev")

    def again(step, *_):
        if step == "Connecting":
            with pytest.raises(Busy, match="already"):
                bring(source)

    assert bring(source, progress=again) == "Imported 1 commit."
    assert [each.name for each in site.load().projects] == ["demo", "shop"]


def test_an_address_is_taken_as_people_type_it():
    found = sources.url(f" git clone HTTPS://{USER}:s3cret%2Ft%40ken@Example.org/Team/Shop.git/#readme \n")
    assert found == sources.Source("https://example.org/Team/Shop.git", USER, SECRET)
    assert found.name == "Shop"
    assert "s3cret" not in repr(found)
    for typed in ("https://example.org/@team/shop", "https://example.org/team/shop@2"):
        assert sources.url(typed).address == typed
    for typed in ("git@example.org:Shop.git", "ssh://git@example.org:2222/team/Shop", "SSH://example.org/~me/Shop/"):
        assert sources.url(f"git clone {typed}").is_ssh
        assert sources.url(typed).name == "Shop"


@pytest.mark.parametrize(
    "typed",
    [
        *("file:///srv/s3cret", "ext::s3cret", "/srv/s3cret", "--upload-pack=s3cret", "git://-s3cret/a", "http://"),
        *("ssh://-oProxyCommand=s3cret/a", "git@host:-s3cret", "ssh://me:s3cret@host/a"),
        *("https://host/a?token=s3cret", "https://me:s3cret/x@host/a", "https://a:s3cret%0A@host"),
        *("https://me:12/s3cret@host/a", "https://to/s3cret@host:8443/a", "https://me:p@ss/s3cret@host/a"),
        *("https://me:12#s3cret@host/a", "https://me:12/s3cret/@host/a", "https://s3cret/@host/a"),
    ],
)
def test_what_is_no_address_is_refused_and_not_repeated(typed):
    with pytest.raises(OcxError) as refused:
        sources.url(typed)
    assert "s3cret" not in str(refused.value)


def test_the_main_branch_is_the_one_that_head_names(each_fossil, source, bring, back):
    source("branch", "trunk")
    newest = source.commit({"a": "2"})
    bring(source)
    with Repo(site.load().project("shop").path, create=False) as shop:
        assert tips(shop, checkins.main_branch(shop.repository)) == [newest]
        assert back()("symbolic-ref", "HEAD") == "refs/heads/main"

        shop.sql("DELETE FROM config WHERE name = 'ocx-git-head'")  # as an earlier version left it
        shop.sql("UPDATE config SET value = 'trunk' WHERE name = 'main-branch'")
        assert "The main branch is now main" in bring(source)

        source("checkout", "-q", "-b", "next")
        newest = source.commit({"a": "3"})
        bring(source)
        assert tips(shop, checkins.main_branch(shop.repository)) == [newest]
        assert_sound(shop)

        shop.sql("UPDATE config SET value = 'main' WHERE name = 'main-branch'")  # an admin's choice
        bring(source)
        assert checkins.main_branch(shop.repository) == "main"


def test_the_fossil_commands_that_are_shown_give_a_checkout(each_fossil, server, source, bring, tmp_path):
    source("branch", "trunk")
    source.commit({"a": "2"})
    bring(source)
    page = server.browser("admin").get("/projects/shop/git/").text
    shown = html.unescape(re.search(r'<pre id="fossil-clone">(.*?)</pre>', page, re.DOTALL)[1])
    (folder := tmp_path / "work").mkdir()
    for line in re.sub(r"http://\S+", str(site.load().project("shop").path), shown).splitlines():
        command = [program.executable(), *shlex.split(line)[1:]]
        subprocess.run(command, cwd=folder, env=program.environment(tmp_path), check=True, stdin=subprocess.DEVNULL)
    assert (folder / "shop/a").read_text() == "2"


def test_every_name_that_is_left_out_is_kept(shop):
    origin.add_notes(shop.repository, {f"big{number}": "It is left out." for number in range(1500)})
    assert len(origin.notes(shop.repository)) == 1500


@pytest.mark.parametrize("continued_in_git", [False, True])
def test_a_fast_forward_past_work_from_here_forks_nothing(source, shop, bring, back, continued_in_git):
    first = source("rev-parse", "main")
    source.branch("feature", {"b": "1"})
    bring(source)
    check_in(shop, "feature", "ours")
    if continued_in_git:
        source("checkout", "-q", "feature")
        source("pull", "-q", "--ff-only", back().path, "feature")
        source.commit({"b": "2"})
        source("checkout", "-q", "main")
        bring(source)
    source("merge", "-q", "--ff-only", "feature")
    for step in (lambda: None, lambda: source.commit({"a": "2"}), lambda: source("reset", "-q", "--hard", first)):
        step()
        bring(source)
        assert checkins.leaves(shop.repository, "main") == [
            checkins.resolve(shop.repository, source("rev-parse", "main"))
        ]
        assert back().ids()["refs/heads/main"] == source("rev-parse", "main")
        assert not continued_in_git or back().ids() == source.ids()
    assert_sound(shop)


def test_no_process_of_fossils_outlasts_an_import_with_its_draft(each_fossil, source, shop):
    draft = str(paths.inside("git") / "shop/new")
    assert [each for each in psutil.process_iter() if any(draft in word for word in arguments_of(each))] == []
    assert shop.repository.setting("backoffice-disable") == ""
