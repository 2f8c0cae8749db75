"""Which release is next, what a person must confirm, and what the pages then say of each release."""

import re

import pytest

from core.accounts import people
from ocxlib.errors import NotAllowed
from ocxlib.fossil import artifacts
from ocxlib.protocol.release_messages import Switched, one_before
from ops.models import Notification
from releases import services
from releases.models import Release
from tests.support import as_read, block
from tests.support.server import mirror

PAGE = "/projects/demo/apps/site/"


def stage(site, text="text", **more):
    answer = site.server.answer(site.repo.stage("site", checkout=site.repo.commit({"index.html": text}, **more)))
    assert answer.fields["kind"] == "staged", answer.text
    return answer.hash


def reject(site, release, reason="No.", login="admin"):
    actor = people.actor(site.server.project, login)
    return site.server.answer(services.reject(actor, site.app, site.app.release_named(release), reason).hash).fields


def states(site):
    return {each["id"]: each["state"] for each in site.server.api("admin").get("/api/v1/releases/").json()["results"]}


def next_of(site):
    """The API, the list of apps and the overview must agree."""
    record = site.server.api("admin").get("/api/v1/apps/site/").json()
    name = record["next"] if record["next"] != record["current"] else None
    assert bool(record["next_release"]) == bool(name)
    browser, expected = site.server.browser("admin"), [name[:10]] if name else []
    assert re.findall(r'id="release-(\w+)"', browser.get("/").text) == expected
    assert re.findall(r"Next: .*?\b([0-9a-f]{10})\b", as_read(browser.get("/projects/demo/apps/").text)) == expected
    return name


def rows(page):
    return [
        as_read(each)
        for each in re.findall(r'history-row">(.*?)</li>', page.text.split("<h2>History</h2>")[-1], re.DOTALL)
    ]


def test_only_the_branches_that_an_app_is_released_from_give_its_next(site, admin, settings):
    settings.WEBHOOK_URL = "http://localhost/never-called"
    main, feature, numbered = stage(site), stage(site, branch="feature"), stage(site, branch="Release-2")
    assert next_of(site) == main
    assert states(site) == {main: "next", feature: "preview", numbered: "preview"}
    assert [each.content["data"]["id"] for each in Notification.objects.all()] == [main]
    assert f'name="release" value="{main}"' in admin.get(PAGE).text
    assert re.findall(r'id="branch-(\w+)"', admin.get(PAGE).text) == [numbered[:10], feature[:10], main[:10]]
    site.repo.app("site", branches=["release-*"])
    site.server.sync()
    assert next_of(site) == numbered
    assert f'name="release" value="{numbered}"' in admin.get(PAGE).text


def test_staging_an_old_check_in_does_not_make_it_next(site):
    old = site.repo.commit({"index.html": "old"})
    new = stage(site)
    again = site.server.answer(site.repo.stage("site", checkout=old)).hash
    assert states(site) == {new: "next", again: "superseded"}


def test_another_branchs_release_takes_a_confirmation_that_names_it(site, admin):
    form = {"release": stage(site, branch="<b>idea"), "replaces": ""}
    for given in ({}, {"branch": ""}, {"branch": "trunk"}):
        assert "Serve the branch &lt;b&gt;idea as site?" in as_read(admin.post(f"{PAGE}accept/", form | given).text)
    assert not site.app.requests.filter(kind="accept").exists()
    admin.post(f"{PAGE}accept/", form | {"branch": "<b>idea"})
    assert site.app.current.hash == form["release"]
    assert site.app.requests.get(kind="accept").fields["branch"] == "<b>idea"


def test_a_release_leaves_the_main_branch_with_its_check_in(site, admin):
    release = stage(site)
    checkin = Release.objects.get().checkin
    tags = (artifacts.Tag("*", "branch", checkin, "mistake"), artifacts.Tag("*", "sym-mistake", checkin))
    site.repo.push("dev", artifacts.Control(date=artifacts.next_date(), user="dev", tags=tags))
    site.server.sync()
    assert next_of(site) is None
    assert "Serve the branch mistake" in as_read(admin.post(f"{PAGE}accept/", {"release": release}).text)


def test_a_release_is_named_by_branch_message_and_author_before_its_hash(site, admin):
    release = stage(site, comment="Mend <the> *header*\n\nAt length.", user="ann")
    words = f'trunk, "Mend <the> *header*", by ann via dev ({release[:10]})'
    assert site.server.api("dev").call("status")["apps"][0]["next_release"] == words
    for path in ("/", "/projects/demo/apps/", PAGE, f"{PAGE}history/", f"{PAGE}reject/?release={release}"):
        assert f"trunk Mend &lt;the&gt; *header* by ann via dev {release[:10]}" in as_read(admin.get(path).text), path
    site.accept(release)
    escaped = r'trunk, "Mend \<the\> \*header\*", by ann via dev ('
    assert [each.fields["kind"] for each in site.repo.said() if escaped in each.text] == ["staged", "accept", "served"]


def test_a_message_goes_to_no_one_who_may_not_read_the_code(site):
    site.repo.grant("member", "2")
    site.repo.app("site", accept=["member"])
    release = stage(site, comment="The merger")
    member = site.server.browser("member")
    shown = [member.get(path).text for path in ("/", PAGE, f"{PAGE}history/")]
    shown += [site.server.api("member").get(f"/api/v1/{name}/").text for name in ("apps", "releases")]
    assert all(release[:10] in each for each in shown)
    assert site.accept(release, login="member")["kind"] == "served"
    assert not any("merger" in each for each in (*shown, *(post.text for post in site.repo.said())))


def test_a_shunned_check_in_takes_its_message_along(site, admin):
    release = stage(site, comment="A password")
    site.repo.shun(Release.objects.get().checkin)
    site.server.sync()
    assert "A password" not in admin.get(f"{PAGE}releases/{release}/").text
    assert "no branch" in as_read(admin.post(f"{PAGE}accept/", {"release": release}).text)


def test_a_rejected_release_is_never_served(site, admin):
    first, second = site.ship("a"), stage(site, "b")
    assert admin.get(f"{PAGE}reject/?release={second}").status_code == 200
    assert not site.app.requests.filter(kind="reject").exists()
    page = admin.post(f"{PAGE}reject/", {"release": second, "reason": " Too <loud>.\r\n```\r\n@bot "}, follow=True)
    assert "is rejected" in page.text
    assert [(each.sender, each.fields["kind"]) for each in site.repo.said()[-2:]] == [
        ("admin", "reject"),
        ("ocx", "rejected"),
    ]
    assert site.repo.said()[-2].fields["reason"] == "Too <loud>.\n```\n@bot"
    assert re.fullmatch(r"rejected trunk .* Too &lt;loud&gt;. ``` @bot Rejected by admin, just now", rows(page)[0])
    assert states(site) == {first: "served", second: "rejected"}
    assert next_of(site) is None
    assert 'id="accept"' not in admin.get(f"{PAGE}releases/{second}/").text
    assert "admin rejected it" in site.accept(second)["note"]
    assert "already rejected" in reject(site, second)["note"]
    assert "is served now" in reject(site, first)["note"]
    before = mirror()
    site.server.lose_database()
    assert mirror() == before


@pytest.mark.parametrize(("verb", "reason"), [("reject", " "), ("reject", "<" * 1001), ("rollback", "<" * 1001)])
def test_a_reason_that_will_not_do_is_refused_and_kept(site, admin, verb, reason):
    first, second = site.ship("a"), site.ship("b")
    page = admin.post(f"{PAGE}{verb}/", {"release": first, "replaces": second, "reason": reason})
    assert page.status_code == 400
    assert "1 to 1,000 characters" in page.text
    assert f">{reason.replace('<', '&lt;')}</textarea>" in page.text
    assert not site.app.requests.filter(kind=verb).exists()


def test_no_post_token_or_developer_can_reject(site):
    release = stage(site)
    posted = site.repo.post(block("reject", app="site", release=release, reason="No."), "admin")
    assert "A post cannot" in site.server.answer(posted).fields["note"]
    api = site.server.api("admin")
    assert "Only a person" in api.error("reject", 404)
    assert api.post(f"{PAGE}reject/", {"release": release, "reason": "No."}).url.startswith("/sign-in/")
    with pytest.raises(NotAllowed):
        reject(site, release, login="dev")
    assert states(site) == {release: "next"}


def test_a_rollback_is_at_the_top_asks_first_and_keeps_its_reason(site, admin):
    first, second = site.ship("a"), site.ship("b")
    stage(site, "line\n" * 1400)
    link = f"{PAGE}rollback/?release={first}"
    assert link in admin.get(PAGE).text.split('id="candidate"')[0]
    question = admin.get(link).text
    assert site.app.current.hash == second
    form = dict(re.findall(r'name="(release|replaces)" value="(\w+)"', question))
    page = admin.post(link, form | {"reason": "The cart is empty."}, follow=True)
    assert site.app.current.hash == first
    assert f"{first[:10]} The cart is empty. Served again by admin" in rows(page)[0]
    assert rows(page)[2].startswith("rolled back")


def test_a_rollback_passes_over_what_was_rejected(site):
    first, second, _ = (site.ship(text) for text in "abc")
    reject(site, second)
    assert site.rollback()["release"] == first
    withdrawn = [Switched("accept", name) for name in "abc"] + [Switched("rollback", "b"), Switched("accept", "d")]
    assert one_before(withdrawn, rejected={"b"}) == "a"


def test_a_release_that_was_rolled_back_is_not_next(site, admin):
    first, second, third = (site.ship(text) for text in "abc")
    assert next_of(site) is None
    site.rollback()
    assert states(site) == {first: "replaced", second: "served", third: "rolled back"}
    assert next_of(site) is None
    assert 'id="accept"' not in admin.get(PAGE).text
    assert "was then rolled back." in as_read(admin.get(f"{PAGE}releases/{third}/").text)


@pytest.mark.parametrize(("outcome", "state"), [("failed", "failed"), ("succeeded", "next")])
def test_a_release_is_next_only_until_a_check_fails(site, admin, outcome, state):
    site.repo.pattern("test", command=["true"])
    site.repo.app("site", checks=["test"])
    release = stage(site)
    assert states(site) == {release: "checking"}
    assert "waits to be" not in admin.get("/").text
    site.server.carry_out(outcome=outcome)
    assert states(site) == {release: state}
    assert next_of(site) == (release if state == "next" else None)
    assert rows(admin.get(PAGE))[0].startswith(state)


@pytest.mark.parametrize("own_page", [False, True])
def test_a_tab_learns_that_its_release_was_accepted_in_another(site, admin, own_page):
    site.ship("a")
    release = stage(site, "b")
    poll = admin.get(PAGE + f"releases/{release}/" * own_page).context["live_url"]
    assert "HX-Refresh" not in admin.get(poll, headers={"HX-Request": "true"})
    site.accept(release)
    assert admin.get(poll, headers={"HX-Request": "true"})["HX-Refresh"] == "true"
    page = admin.get(poll.partition("?")[0])
    assert "was then" not in page.text
    assert "HX-Refresh" not in admin.get(page.context["live_url"], headers={"HX-Request": "true"})


def test_the_history_keeps_failed_builds_declined_requests_and_commands(site, admin):
    first = site.ship("a")
    site.repo.pattern("build", command=["true"])
    site.repo.app("site", build="build")
    request, why = site.repo.stage("site"), "No rule to make <site>. " * 15 + "Stop."
    site.server.keep()
    site.server.carry_out(outcome="failed", note=why)
    site.server.keep()
    site.accept(first)
    services.record_exec(people.actor(site.server.project, "admin"), site.app, site.app.current, "echo '<hi>'")
    site.server.answer(site.repo.stage("site", "outsider"))
    page = admin.get(PAGE)
    ran, declined, failed, served = rows(page)
    assert "echo &#x27;&lt;hi&gt;&#x27; Command run by admin" in ran
    assert declined.startswith("declined trunk")
    assert "is already served" in declined
    assert failed.startswith("failed trunk A change by dev")
    assert why.replace("<site>", "&lt;site&gt;") in failed
    assert f"/requests/{request}/" in page.text
    assert served.startswith("served")


def test_the_history_has_each_entry_once_however_long(site, admin):
    releases = [site.ship(text) for text in "ab"]
    for number in range(26):
        site.rollback(releases[number % 2])
        site.accept(releases[number % 2])
    pages = [admin.get(f"{PAGE}history/")]
    pages.append(admin.get(re.search(r'id="earlier" href="([^"]+)"', pages[0].text)[1]))
    assert [len(rows(each)) for each in pages] == [50, 4]
    assert len({name for each in pages for name in re.findall(r'id="post-(\w+)"', each.text)}) == 54
    assert 'id="earlier"' not in pages[1].text
