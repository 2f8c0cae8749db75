"""Who may stage, accept and roll back, and what each is answered."""

import os
import re
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from core.accounts import people, tokens
from core.mirror import lookup, sync
from ocxlib import archives, paths
from ocxlib.errors import OcxError
from ocxlib.fossil import cards
from releases import retention, services
from releases.addresses import Address
from releases.host.spec import previews_of
from releases.models import App, Release
from tests.support import block
from tests.support.server import mirror

PAGE = "/projects/demo/apps/site/"


def test_a_release_is_accepted_by_the_id_of_its_stage(site):
    release = site.stage()
    assert site.accept(Release.objects.get(hash=release).request[:10])["release"] == release


def test_digits_that_begin_one_release_and_the_stage_of_another_name_neither(site):
    first, second = site.stage("one"), site.stage("two")
    Release.objects.filter(hash=second).update(request=first[:6] + "0" * 58)
    with pytest.raises(OcxError, match="More than one release"):
        services.find_release(site.app, first[:6])


@pytest.mark.parametrize(
    ("sender", "fields", "cause"),
    [
        ("member", {"app": "site"}, "member may not stage"),
        ("dev", {}, '"app" is missing'),
        ("dev", {"app": 5}, '"app" must be text'),
        ("dev", {"app": "a/b"}, 'no app "a/b"'),
        ("dev", {"app": "site", "checkout": False}, '"checkout" must name'),
        ("dev", {"app": "site", "checkout": "nowhere"}, '"nowhere" names no branch'),
        ("dev", {"app": "site"}, "There are no files"),
    ],
)
def test_a_bad_stage_is_declined_with_its_cause(site, sender, fields, cause):
    assert cause in site.server.answer(site.repo.post(block("stage", **fields), sender)).fields["note"]


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("site", {"serve": "service"}, 'needs "command"'),
        ("site", {"privat": True}, 'did you mean "private"'),
        ("site", {"folder": "../up"}, '"folder" must be a relative path'),
        ("site", {"ext": True}, "only a cgi app"),
        ("site", {"build": "absent"}, 'no pattern "absent"'),
        ("my site", {}, "letters a to z"),
        ("a/b", {}, "letters a to z"),
        ("a--b", {}, "single dashes"),
        ("site-next", {}, "reserved"),
        ("x" * 60, {}, "63 characters"),
    ],
)
def test_a_page_that_cannot_work_declines_its_stage(site, name, settings, cause):
    site.repo.commit({"a": "b"})
    site.repo.app(name, **settings)
    assert cause in site.server.answer(site.repo.stage(name)).fields["note"]
    assert site.server.browser("admin").get(App.objects.get(name=name).get_absolute_url()).status_code == 200


def test_a_check_in_that_is_not_whole_or_safe_is_declined(site):
    site.repo.commit({"a": "never pushed"}, without=["a"])
    assert "have not arrived" in site.server.answer(site.repo.stage("site")).fields["note"]
    site.repo.commit({"a": "/etc"}, modes={"a": "l"})
    assert "leaves the release" in site.server.answer(site.repo.stage("site")).fields["note"]


def test_a_stage_on_a_ticket_is_answered_there_and_a_mistyped_one_explained(site):
    site.repo.commit({"a": "b"})
    ticket, request = site.repo.ticket(icomment=block("stage", app="app/Site").replace("\n", "\r\n"))
    answer = site.server.answer(request)
    assert answer.fields["kind"] == "staged"
    assert answer.artifact.ticket == ticket
    mistyped = site.repo.post(block("stge", app="site"))
    site.server.keep()
    assert 'may mean "stage"' in site.repo.explanations(mistyped)[0]


def test_the_same_files_give_the_same_archive(site):
    first, second, other = (Release.objects.get(hash=site.stage(text)).archive for text in ("a", "a", "b"))
    assert first == second != other


def test_no_post_token_or_other_account_can_accept(site):
    repo, release = site.repo, site.stage()
    pushed = repo.post(block("accept", app="site", release=release, replaces=None), "admin")
    repo.web("admin", "/forume1", title="Go", content=block("accept", app="site", release=release), submit="Submit")
    for request in (repo.newest(), pushed):
        answer = site.server.answer(request)
        assert "A post cannot accept" in answer.fields["note"]
        assert f"{PAGE})" in answer.text
    forged = repo.post(block("served", request=pushed, app="site", release=release), "admin")
    assert site.server.findings(forged) == ["ignored"]

    form, dev = {"release": release, "replaces": ""}, site.server.browser("dev")
    assert 'id="accept"' not in dev.get(PAGE).text
    assert dev.post(f"{PAGE}accept/", form).status_code == 403
    with_token = Client(headers={"Authorization": f"Bearer {tokens.issue('admin')}"})
    assert with_token.post(f"{PAGE}accept/", form).url.startswith("/sign-in/")
    site.server.keep()
    assert site.app.current is None


def test_the_present_page_decides_who_accepts(site):
    first, second = site.stage("a"), site.stage("b")
    site.repo.app("site", accept=["member"])
    site.server.sync()
    assert site.server.browser("admin").post(f"{PAGE}accept/", {"release": first}).status_code == 403
    assert site.accept(first, login="member")["kind"] == "served"
    request = site.ask(services.accept, second, "member")
    site.repo.app("site")
    assert "member may not accept" in site.server.answer(request).fields["note"]


def test_a_strangers_flood_gets_ten_answers(site):
    requests = [site.repo.stage("site", "outsider") for _ in range(12)]
    site.server.keep()
    assert [len(site.repo.answers(each)) for each in requests] == [1] * 10 + [0, 0]


def test_only_ocx_asks_for_an_archive(site):
    assert 'Only OCX may set "archive"' in site.server.refusal(site.repo.shell("true", archive="."))


def test_accept_serves_the_release_that_it_names_unless_it_is_stale(site):
    first, second, third = (site.stage(text) for text in "abc")
    one, two = site.ask(services.accept, first), site.ask(services.accept, second)
    assert site.server.answer(one).fields["release"] == first
    assert f"replace nothing, but release {first[:10]} is served" in site.server.answer(two).fields["note"]
    assert site.app.current.hash == first
    assert site.app.next.hash == third
    assert "already served" in site.accept(first)["note"]
    assert "never accepted" in site.rollback(second)["note"]


def test_rollbacks_walk_back_and_never_forward(site):
    first, second, third = (site.ship(text) for text in "abc")
    assert [site.rollback()["release"] for _ in range(2)] == [second, first]
    with pytest.raises(OcxError, match="none to go back to"):
        site.rollback()
    assert site.rollback(third)["release"] == third
    assert site.rollback()["release"] == first


@pytest.mark.parametrize("outcome", ["failed", "succeeded"])
def test_checks_block_an_accept_until_they_have_passed(site, outcome):
    site.repo.pattern("test", command=["true"], ask=[])
    site.repo.app("site", checks=["test"])
    release = site.stage()
    assert "test has not finished" in site.accept(release)["note"]
    check = site.server.run(site.server.carry_out(outcome=outcome))
    assert check.asker == "dev"
    assert check.started["checkin"] == site.app.releases.get().checkin
    assert ("disabled" in site.server.browser("admin").get(PAGE).text) == (outcome == "failed")
    assert site.accept(release)["kind"] == {"failed": "declined", "succeeded": "served"}[outcome]


@pytest.mark.parametrize(("harm", "cause"), [("damage", "damaged on disk"), ("delete", "is lost")])
def test_an_archive_is_verified_before_it_is_served(site, harm, cause):
    first, second = site.ship("first"), site.ship("second")
    path = archives.path_of("demo", Release.objects.get(hash=first).archive)
    path.write_bytes(path.read_bytes().replace(b"first", b"worse")) if harm == "damage" else path.unlink()
    assert cause in site.rollback()["note"]
    assert site.app.current.hash == second
    site.stage("first")
    assert site.rollback()["release"] == first


def test_a_build_whose_archive_never_came_is_declined(site):
    site.repo.pattern("build", command=["true"])
    site.repo.app("site", build="build")
    request = site.repo.stage("site")
    site.server.keep()
    site.server.carry_out(archive="a" * 64)
    assert "is lost" in site.server.answer(request).fields["note"]


def test_on_stages_the_last_of_a_branchs_new_check_ins_once_its_files_are_there(site):
    repo = site.repo
    repo.app("site", on=["Trunk", "release-*"])
    repo.commit({"a": "passed over"})
    wanted = [repo.commit({"a": "1"}), repo.commit({"a": "2"}, branch="release-2", without=["a"])]
    repo.commit({"a": "3"}, branch="other")
    site.server.keep()
    assert [each.checkin for each in site.app.releases] == wanted[:1]
    repo.push("dev", b"2")
    site.server.keep()
    assert [each.checkin for each in site.app.releases] == wanted[::-1]
    assert len({each.artifact.root for each in repo.said()} - {""}) == 1


@pytest.mark.parametrize(("secrets", "staged"), [([], ["ocx/0123456789", "work"]), (["KEY"], ["work"])])
def test_an_agents_branch_gets_the_previews_secrets_only_from_a_person(site, secrets, staged):
    site.repo.commit({"a": "0"})
    site.server.sync()
    site.repo.app("site", serve="cgi", command=["true"], on=["*"], preview_secrets=secrets)
    branches = {site.repo.commit({"a": name}, branch=name): name for name in ("ocx/0123456789", "work")}
    site.server.sync()
    assert sorted(branches[each.fields["checkout"]] for each in site.app.requests) == staged


def test_an_app_and_a_release_are_found_by_the_addresses_that_serve_them(site):
    release = Release.objects.get(hash=site.stage())
    address = f"{Address(site.app).origin}/cart/"
    assert lookup.project_in(address) == "demo"
    assert services.find_app(people.actor(site.server.project, "admin"), address) == site.app
    assert services.find_release(site.app, f"{Address(site.app, release).origin}/") == release


def test_status_names_a_broken_pattern(repo, server):
    repo.pattern("nightly", comand=["true"])
    server.sync()
    (broken,) = server.api("dev").call("status")["broken"]
    assert broken.startswith("nightly: ")


def test_clean_up_keeps_the_current_the_next_and_the_last_ten_accepted(site):
    unaccepted = site.stage("never accepted")
    accepted, latest = [site.ship(str(number)) for number in range(12)], site.stage("next")
    (previews_of("demo", "site") / unaccepted).mkdir()

    def stored_after_clean_up():
        retention.clean(site.server.project)
        return {each.hash for each in Release.objects.all() if each.is_stored}

    for path in archives.folder_of("demo").iterdir():
        os.utime(path, (0, 0))
    assert len(stored_after_clean_up()) == 14
    Release.objects.update(at=timezone.now() - timedelta(days=8))
    assert stored_after_clean_up() == {*accepted[1:], latest}
    assert list(previews_of("demo", "site").iterdir()) == []
    page = site.server.browser("admin").get(f"{PAGE}history/").text
    assert len(re.findall(r">\s*Roll back…\s*<", page)) == 10
    assert page.count("Cleaned up") == 1
    assert "cleaned up" in site.rollback(accepted[0])["note"]
    assert site.rollback(accepted[1])["kind"] == "served"
    assert next(paths.routes().glob("static/*/~")).read_text() == "1"


def test_a_rebuild_gives_the_same_releases_and_stages_nothing_again(each_fossil, site):
    repo = site.repo
    repo.pattern("test", command=["true"])
    site.ship("a"), site.ship("b"), site.rollback()
    repo.app("site", on=["trunk"], checks=["test"])
    repo.commit({"a": "b"})
    repo.stage("site", "member")
    repo.post(block("rollback", app="site"), "admin")
    site.server.keep()
    before, receipts = mirror(), repo.repository.last_receipt()
    repo.grant("member", "a")
    repo.grant("dev", "")
    site.server.lose_database()
    site.server.keep()
    assert mirror() == before
    assert repo.repository.last_receipt() == receipts


def test_an_accept_that_lost_its_database_is_answered_but_not_trusted(site):
    request = site.ask(services.accept, site.stage())
    site.server.lose_database()
    answer = site.server.answer(request).fields
    assert answer["kind"] == "declined"
    assert "has no record that it wrote this" in answer["note"]


def test_an_accept_outlasts_a_rebuild_and_a_posted_one_gains_nothing(site):
    first, second = site.stage("a"), site.stage("b")
    request = site.ask(services.accept, first)
    posted = site.repo.post(block("accept", app="site", release=second, replaces=first), "admin")
    site.server.sync()
    for _ in range(2):
        sync.rebuild(site.server.project)
    assert site.server.answer(request).fields["kind"] == "served"
    assert site.server.answer(posted).fields["kind"] == "declined"


def test_a_typo_on_the_page_neither_stops_the_site_nor_opens_it(site):
    site.repo.app("site", private=True)
    first, _ = site.ship("a"), site.ship("b")
    site.repo.app("site", privat=True)
    site.server.sync()
    assert site.app.rules.private is True
    assert site.rollback()["release"] == first


@pytest.mark.parametrize("which", ["staged", "first served", "last served"])
def test_a_shunned_answer_is_written_again_and_what_is_served_stays(site, which):
    first, second = site.ship("a"), site.ship("b")
    history = site.app.history
    served = [each.hash for each in site.repo.said() if each.fields.get("kind") == "served"]
    site.repo.shun({"staged": second, "first served": served[0], "last served": served[1]}[which])
    site.server.keep()
    site.server.lose_database()
    site.repo.fossil("rebuild", site.repo.path)
    posts = len(site.repo.said())
    site.server.lose_database()
    site.server.keep()
    assert site.app.history == history
    assert site.app.current.hash == second
    assert len(site.repo.said()) == posts
    assert site.rollback()["release"] == first


def test_what_was_shunned_is_neither_built_nor_staged_nor_shown(site):
    site.stage("a leaked secret")
    site.repo.shun(cards.name_of(b"a leaked secret"))
    assert "leaked" not in site.server.browser("dev").get(PAGE).text
    assert "was shunned" in site.server.answer(site.repo.stage("site")).fields["note"]
    site.repo.commit({"a": "b"})
    site.repo.pattern("build", command=["true"])
    site.repo.app("site", build="build")
    request = site.repo.stage("site")
    site.server.keep()
    site.repo.shun(site.app.requests.get(hash=request).build.hash)
    assert "build was shunned" in site.server.answer(request).fields["note"]
