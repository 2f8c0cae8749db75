"""The Changes tab, a change's page and its buttons, through Django's client."""

import html
import json
import re

import pytest

from changes import services
from changes.models import Change
from core.mirror.models import Ticket
from runs.models import Run
from tests.support.changes import BASE, agents_change, check, gate, now, proposed, taken
from tests.support.server import LINES, finished

pytestmark = pytest.mark.usefixtures("is_rebuilt_the_same")

TOP = "/projects/demo/"
PAGE = f"{TOP}changes/work/"
SCRIPT = {"HX-Request": "true"}
MARKUP = "<script>x</script>\"'&"


@pytest.fixture
def dev(server):
    return server.browser("dev")


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def button(page, name):
    found = re.search(rf'<button\s+id="{name}"[^>]*>', page.text)
    return found and found[0]


def press(browser, page, name, **more):
    """Sends what the browser would for one of the page's buttons."""
    tag = button(page, name)
    assert "disabled" not in tag
    action = re.search(r'formaction="([^"]*)"', tag) or re.search(r'id="gate"[^>]* action="([^"]*)"', page.text)
    fields = dict(re.findall(r'name="(checkin|what)"\s+value="([^"]*)"', tag + page.text.partition('class="offer"')[0]))
    return browser.post(action[1], fields | more, follow=True)


def post(browser, change, verb, headers=None, **form):
    return browser.post(f"{TOP}change/{change.hash}/{verb}/", form, headers=headers, follow=True)


def needs(server, login):
    server.sync()
    text = words(server.browser(login).get(TOP))
    return text.partition("Needs you")[2].partition("Running and waiting")[0]


def test_the_tab_lists_changes_by_state_and_the_branches_with_none(repo, server, as_, dev):
    tips = {name: proposed(repo, as_, name, **{name: name}) for name in ("landed", "dropped", "waits")}
    services.merge(as_("dev"), "landed", tips["landed"][1])
    services.close(as_("dev"), tips["dropped"][0])
    repo.commit(BASE | {"new": "n"}, branch="fresh", comment="Not yet proposed")
    server.sync()
    for state, shown in (("open", ["waits", "fresh"]), ("merged", ["landed"]), ("closed", ["dropped"])):
        page = dev.get(f"{TOP}changes/", {"state": state, "page": "x", "branches": "-1"})
        assert re.findall(r'class="branch">(\w+)<', page.text) == shown
        assert "Open 1 Merged 1 Closed 1" in words(page)
    assert 'id="propose-' in dev.get(f"{TOP}changes/").text
    assert 'id="propose-' not in server.browser("member").get(f"{TOP}changes/").text


def test_a_branch_with_no_change_shows_the_form_and_a_refusal_keeps_it(repo, server, dev):
    repo.commit(BASE | {"new": "one\n"}, branch="work", comment="The first line\nand more")
    form = dev.get(PAGE)
    assert all(each in form.text for each in ('value="The first line"', "+one"))
    typed = {"branch": "work", "title": "Mine", "text": "Because <of> this"}
    refused = dev.post(f"{TOP}change/propose/", typed | {"target": "trnuk"})
    assert all(each in words(refused) for each in ('no branch "trnuk"', "Because <of> this"))
    assert dev.post(f"{TOP}change/propose/", typed).url == PAGE
    assert dev.get(f"{TOP}change/new/?branch=work").url == PAGE
    assert dev.get(f"{TOP}changes/wrok/").status_code == 404


@pytest.mark.parametrize("name", ["a/../b", "..", "a//b", "a/", "why?#1", "100%25", "two words", "größe", MARKUP])
def test_a_branch_of_any_name_has_its_own_page(repo, server, dev, name):
    repo.commit(BASE | {"new": "one\n"}, branch=name)
    server.sync()
    (link,) = set(re.findall(r'href="([^"]*/change/new/[^"]*)"', dev.get(f"{TOP}changes/").text))
    url = dev.post(f"{TOP}change/propose/", dev.get(html.unescape(link)).context["typed"]).url
    assert not {"", ".", ".."} & set(url.split("/")[1:-1])  # which a browser or the proxy would take out
    assert f'href="{url}"' in dev.get(f"{TOP}changes/").text
    assert "Merged into trunk" in press(dev, dev.get(url), "merge").text
    assert Change.objects.get().branch == name


def test_users_text_stays_text(repo, server, as_, dev):
    repo.wiki("branch/trunk", '```json\n{"ocx": 1, "kind": "branch"}\n```')
    path = MARKUP.replace("/", "")
    tip = repo.commit(BASE | {path: f"{MARKUP}\n"}, branch=MARKUP, comment=MARKUP)
    repo.commit(BASE | {path: "theirs\n"}, comment=MARKUP)
    repo.commit(BASE | {"new": "n"}, branch=f"2{MARKUP}", comment=MARKUP)
    change = services.propose(as_("dev"), MARKUP, MARKUP, f"{MARKUP} [a](javascript:x)")
    comments = [{"file": path, "line": 1, "text": f"@dev {MARKUP}", "suggestion": MARKUP + "!"}]
    services.review(as_("dev2"), change, tip, "changes", MARKUP, comments)
    services.reply(as_("dev2"), change, change.comments.get().key, MARKUP)
    repo.post(MARKUP, "dev2", to=change.hash)
    server.sync()
    pages = [dev.get(each) for each in (TOP, f"{TOP}changes/", f"{TOP}change/{change.hash}/")]
    pages += [dev.get(f"{TOP}change/new/", {"branch": f"2{MARKUP}"}), post(dev, change, "review", text=MARKUP)]
    for page in pages:
        assert MARKUP in html.unescape(page.text)
        assert not re.search(r"""<script>|href="javascript|"'&""", page.text)


def test_a_refused_review_says_why_and_gives_the_text_back(repo, server, as_, dev):
    change, old = proposed(repo, as_)
    tip = repo.commit(BASE | {"new": "zero\none\n"}, branch="work", parent="work")

    def refusal(checkin=tip, comments=None, **place):
        comments = comments or json.dumps([{"file": "new", "line": 1, "text": "Hm", **place}])
        form = {"checkin": checkin, "verdict": "comment", "comments": comments, "text": "My summary"}
        assert "My summary" in post(dev, change, "review", **form).text
        response = post(dev, change, "review", SCRIPT, **form)
        assert (response.status_code, response["Content-Type"]) == (400, "text/plain; charset=utf-8")
        return response.text

    assert "is stale" in refusal(old)
    assert "no file" in refusal(file="gone")
    assert "has 2 lines" in refusal(line=3)
    assert all("could not be read" in refusal(comments=each) for each in ("[", "7", "[7]", '["ab"]'))
    services.close(as_("dev"), change)
    assert "is closed" in refusal()
    assert not change.reviews.exists()


def test_drafts_follow_their_lines_and_an_outdated_one_joins_the_summary(repo, server, as_, dev):
    change, old = proposed(repo, as_, a=LINES.replace("5\n", "five\n", 1))
    tip = repo.commit(BASE | {"a": "top\n" + LINES.replace("5\n", "V\n", 1)}, branch="work", parent="work")
    asked = {"file": "a", "old": old, "new": tip}
    found = [dev.get(f"{TOP}change/follow/", asked | {"line": line}).json() for line in (1, 6, 99, "x")]
    assert found == [{"file": "a", "line": 2}, None, None, None]
    drafts = [{"file": "a", "line": 6, "outdated": "five", "text": "A digit"}]
    drafts += [{"file": "a", "line": 6, "side": "old", "text": "Keep it"}]
    post(dev, change, "review", checkin=tip, verdict="comment", comments=json.dumps(drafts))
    page = dev.get(PAGE)
    assert "On a:6, which has changed since: five A digit" in words(page)
    assert re.search(r'data-line="6"\s+data-side="old"', page.text)


def test_a_comment_is_answered_resolved_and_applied(repo, server, as_, dev):
    change, tip = proposed(repo, as_)
    services.review(
        as_("dev2"), change, tip, "comment", "", [{"file": "new", "line": 2, "text": "", "suggestion": "2"}]
    )
    key = change.comments.get().key
    assert "Apply" not in words(server.browser("member").get(PAGE))
    assert post(server.browser("member"), change, "resolve", SCRIPT, comment=key, resolved="1").status_code == 403
    page = words(post(dev, change, "resolve", comment=key, resolved="1", text="Not now"))
    assert all(each in page for each in ("resolved by dev", "Not now", "Unresolve"))
    assert "Suggested replacement Apply" in words(post(dev, change, "resolve", comment=key, resolved=""))
    assert "outdated resolved by dev" in words(post(dev, change, "apply", comment=key))
    assert repo.tree(repo.tip("work"))["new"][1] == b"one\n2\n"


def test_a_poll_keeps_to_the_checkin_that_is_shown(repo, server, as_, dev):
    change, old = proposed(repo, as_)
    poll = html.unescape(re.search(r'data-page="([^"]*)"', dev.get(PAGE).text)[1])
    services.review(as_("dev"), change, old, "comment", "Seen")
    repo.commit(BASE | {"new": "one\ntwo\n", "later": "unread\n"}, branch="work", parent="work")
    server.sync()
    polled = dev.get(poll, headers=SCRIPT)
    assert all(each in polled.text for each in ("The branch has moved", f'name="checkin" value="{old}"'))
    assert "disabled" in button(polled, "merge")
    assert [each.diff.path for each in dev.get(PAGE, {"since": old}).context["diff"].files] == ["later"]
    assert "nowhere" in words(dev.get(PAGE, {"since": "nowhere"}))


def test_an_old_page_merges_no_later_change_of_its_branch(repo, server, as_, dev):
    repo.commit(BASE, branch="release")
    change, _ = proposed(repo, as_)
    old = dev.get(PAGE)
    assert "Closed by dev" in press(dev, old, "close").text
    assert "can be merged" in press(dev, dev.get(PAGE), "reopen").text
    services.close(as_("dev"), change)
    later = services.propose(as_("dev"), "work", target="release")
    assert "is closed" in words(press(dev, old, "merge"))
    assert not later.merges.exists()


def test_a_failed_check_holds_merge_until_it_is_overridden_by_name(repo, server, dev, begin):
    ticket, _ = repo.ticket(title="A fault", status="Open")
    run_page = finished(server, lease_id := begin(), {"new": b"n"})
    repo.ask(pattern="test", checkout=(branch := f"ocx/{lease_id.run[:10]}"))
    check(server, lambda tree: False)
    assert f'href="{TOP}changes/{branch}/"' in dev.get(run_page).text
    assert "Merge" not in words(dev.get(run_page))
    page = dev.get(f"{TOP}changes/{branch}/")
    assert "disabled" in button(page, "merge")
    assert all(each in words(page) for each in ("failed Check test on the tip", "Override test"))
    assert f'href="{run_page}"' in page.text
    assert now(server, branch).change.state == press(dev, page, "merge-anyway").context["change"].state == "open"
    merged = words(press(dev, page, "merge-anyway", override="test", ticket=ticket))
    assert all(each in merged for each in ("Merged into trunk by dev", "overrode test", "closed ticket"))
    assert Ticket.objects.get().fields["status"] == "Closed"


def test_the_queue_shows_its_order_and_why_a_merge_was_held(repo, server, as_, dev):
    gate(repo, checks=["test"])
    for name in ("one", "two"):
        proposed(repo, as_, name, **{name: name})
    for name in ("one", "two"):
        page = dev.get(f"{TOP}changes/{name}/")
        assert "Merge when the checks pass" in page.text
        queued = press(dev, page, "merge")
    assert "number 2 in the queue" in queued.text
    assert not button(queued, "merge")
    check(server, lambda tree: not {"one", "two"} <= tree.keys())
    page = words(dev.get(f"{TOP}changes/two/"))
    assert all(each in page for each in ("was held", "passed Check test on the tip", "failed Check test on the merged"))
    assert "It fails the check test." in needs(server, "dev")


def test_the_agent_is_asked_to_fix_the_checks_and_the_conflicts(repo, server, dev, begin):
    gate(repo, checks=["test"])
    change = agents_change(server, begin, {"b": b"ours\n"}, ask=["developers"]).change
    url, member = change.get_absolute_url(), server.browser("member")
    check(server, lambda tree: False)
    assert not button(member.get(url), "fix-checks")
    assert post(member, change, "fix", what="checks").status_code == 403
    asked = press(dev, dev.get(url), "fix-checks")
    assert "The agent is working on it." in asked.text
    assert not button(asked, "fix-checks")
    finished(server, taken(server).lease_id, {"b": b"fixed\n"})
    check(server)
    repo.commit(BASE | {"b": "theirs\n"})
    server.sync()
    press(dev, dev.get(url), "fix-conflicts")
    job = taken(server)
    assert b"<<<<<<<" in repo.tree(job.checkin)["b"][1]
    finished(server, job.lease_id, {"b": b"both\n"})
    assert "No conflicts with trunk" in words(dev.get(url))


def test_the_go_for_a_check_with_secrets_is_for_the_code_that_was_shown(repo, server, dev, begin):
    repo.pattern("test", command=["true"], secrets=["KEY"])
    gate(repo, checks=["test"])
    change = agents_change(server, begin).change
    old = dev.get(url := change.get_absolute_url())
    assert "Run this code with secrets" in old.text
    assert "A check with secrets waits" in needs(server, "dev2")
    assert not button(server.browser("member").get(url), "run-checks")
    tip = repo.commit(BASE | {"new": "unread\n"}, branch=change.branch, parent=change.branch)
    now(server, change.branch)
    assert "has moved" in press(dev, old, "run-checks").text
    assert post(dev, change, "checks").status_code == 200
    assert not Run.objects.filter(pattern="test", held=False, state="waiting").exists()
    press(dev, dev.get(url), "run-checks")
    assert taken(server).checkin == tip


def test_needs_you_follows_whose_turn_it_is(repo, server, as_):
    def waiting():
        return {login for login in ("dev", "dev2", "admin", "member") if "A title" in needs(server, login)}

    gate(repo, approvals=1)
    change, tip = proposed(repo, as_)
    assert waiting() == {"dev2", "admin"}
    services.review(as_("dev2"), change, tip, "changes", "What do you say, @Member?")
    assert waiting() == {"dev", "member"}
    assert "dev2 mentioned you" in needs(server, "member")
    services.review(as_("member"), change, tip, "comment", "Fine by me")
    services.review(as_("dev2"), change, tip, "approve")
    assert waiting() == {"dev"}
    services.merge(as_("dev"), "work", tip)
    assert waiting() == set()


def test_a_change_on_a_ticket_is_hidden_from_those_who_read_no_tickets(repo, server, as_):
    ticket, _ = repo.ticket(title="A fault")
    repo.commit(BASE | {"new": "n"}, branch="work")
    change = services.propose(as_("dev"), "work", "A marmot", "See, @member", thread=ticket)
    repo.grant("member", "2o")
    repo.sql("UPDATE user SET cap = '' WHERE login IN ('nobody', 'anonymous')")
    member = server.browser("member")
    assert not any("marmot" in member.get(each).text for each in (TOP, f"{TOP}changes/", PAGE))
    assert member.get(f"{TOP}change/{change.hash}/").status_code == 404


def test_what_went_round_the_gate_is_marked_where_a_release_is_accepted(repo, server, as_, dev):
    repo.app("site")
    gate(repo)
    repo.commit(BASE | {"index.html": "1"}, comment="Straight in")
    services.merge(as_("dev"), "work", proposed(repo, as_, **{"index.html": "2"})[1])
    release = server.answer(repo.stage("site")).hash
    for url in (f"{TOP}changes/", f"{TOP}apps/site/"):
        assert re.findall(r"(\w+ \w+) not reviewed", words(dev.get(url))) == ["Straight in"]
    assert "1 check-in in this release reached a gated" in words(dev.get(f"{TOP}apps/site/releases/{release}/"))
