"""How a change begins and ends."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from changes import services, unreviewed
from changes.comments import threads
from changes.models import Change
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, checkins
from tests.support import block
from tests.support.changes import BASE, agents_change, check, gate, now, proposed, review_post, taken
from tests.support.server import LINES, finished

pytestmark = pytest.mark.usefixtures("is_rebuilt_the_same")


def test_posted_messages_propose_review_and_merge(repo, server):
    gate(repo, checks=["test"], approvals=1)
    tip = repo.commit(BASE | {"new": "one\n"}, branch="work")
    root = repo.post("Why.\n\n" + block("propose", branch="work", title="New"))
    check(server)
    comments = [{"file": "new", "line": 1, "text": "Fine"}]
    repo.post(block("review", branch="work", checkin=tip[:10], verdict="approve", comments=comments), "dev2", to=root)
    repo.post(block("merge", branch="work", checkin=tip), to=root)
    change = now(server).change
    assert (change.state, change.ended_by, change.text, change.result) == ("merged", "dev", "Why.", repo.tip())
    assert not unreviewed.everywhere(server.project)


def test_a_refused_post_is_answered_and_counts_for_nothing(repo, server, as_):
    change, old = proposed(repo, as_)
    repo.commit(BASE, branch="work", parent="work")
    stale = repo.post(block("review", branch="work", checkin=old, verdict="approve"), "dev2", to=change.hash)
    merge = repo.post(block("merge", branch="work", checkin=repo.tip("work")), "member", to=change.hash)
    repo.post(block("merged", branch="work", change=change.hash, checkin=old, result=old, by="dev"), to=change.hash)
    assert now(server).change.state == "open"
    assert "is stale" in repo.explanations(stale)[0]
    assert "Only a developer" in repo.explanations(merge)[0]
    assert not change.reviews.exists()


def test_read_diff_of_a_branch_is_against_its_merge_base(repo, server, as_):
    proposed(repo, as_, new="one\n")
    repo.commit(BASE | {"new": "one\n", "more": "m\n"}, branch="work", parent="work")
    repo.commit({"a": LINES})
    shown = server.api("dev").call("read_diff", checkout="work")
    assert (shown["old"], shown["files"]) == (now(server).base, 2)


def test_what_goes_round_the_gate_is_found(repo, server, as_):
    gate(repo)
    services.merge(as_("dev"), "work", proposed(repo, as_)[1])
    direct = repo.commit({"a": "pushed"})
    repo.commit({"a": "elsewhere"}, branch="other")
    assert [each.name for each in services.unproposed(as_("dev"))] == ["other"]
    assert [each.artifact.hash for each in unreviewed.everywhere(server.project)] == [direct]


def test_a_branch_that_is_merged_or_closed_in_fossil_ends_its_change(repo, server, as_):
    gate(repo)
    (_, merged), (dropped, closed) = (proposed(repo, as_, name, **{name: name}) for name in ("work", "other"))
    by_hand = repo.commit(BASE | {"work": "work"}, sender="dev2", merged=[merged])
    repo.commit(BASE | {"work": "work", "later": "l"})
    tags = (artifacts.Tag("+", "closed", closed),)
    repo.push("dev", artifacts.Control(date=artifacts.next_date(), user="dev", tags=tags))
    found = now(server)
    assert (found.change.state, found.change.ended_by, found.change.result) == ("merged", "dev2", by_hand)
    assert [each.artifact.hash for each in found.checkins] == [merged]
    assert unreviewed.among(server.project, [by_hand, merged]) == {by_hand}
    assert now(server, "other").change.state == "closed"
    with pytest.raises(OcxError, match="Reopen it in Fossil"):
        services.reopen(as_("dev"), dropped)


def test_closing_an_agents_change_closes_its_branch_until_it_is_reopened(repo, server, as_, begin):
    change = agents_change(server, begin).change
    services.close(as_("dev"), change)
    assert not checkins.leaves(repo.repository, change.branch)
    services.reopen(as_("dev"), change)
    assert services.merge(as_("dev"), change.branch, now(server, change.branch).tip).state == "merged"


def test_an_attempt_in_a_comparison_opens_no_change(repo, server):
    repo.pattern("agent", command=["true"], user="agent-a")
    repo.wiki("task/mend", "Mend it.\n\n" + block("task", check="test"))
    repo.post(block("compare", task="mend", patterns=["agent"]))
    server.sync()
    while not (attempt := taken(server)).plan.user:
        server.node.finish(attempt.lease_id, outcome="failed")  # the task's check, before any attempt
    finished(server, attempt.lease_id, {"new": b"n"})
    check(server)
    assert server.run(attempt.lease_id.run).ended["result"]
    assert "/changes/" not in repo.reports(attempt.lease_id.run, "ended")[0].text
    assert not Change.objects.exists()


def test_no_one_speaks_for_ocx_or_for_another(repo, server, as_):
    gate(repo, approvals=1)
    tip = repo.commit(BASE | {"new": "n"}, branch="work")
    for sender, more in (("member", {}), ("outsider", {}), ("dev", {"author": "admin"})):
        repo.post(block("propose", branch="work", **more), sender)
    root = repo.post(block("propose", branch="work", target="trunk", checkin="a" * 64))
    change = now(server).change
    assert (change.hash, change.author, change.tip) == (root, "dev", tip)
    approval = block("review", branch="work", checkin=tip, verdict="approve")
    repo.post(approval, "dev", to=root, user="dev2")
    repo.post(approval, "outsider", to=root)
    repo.commit(BASE | {"post": repo.draft(approval, "dev2", to=root).encode()}, branch="other", sender="dev2")
    server.api("dev2").call("post", thread=root, text=approval)
    repo.post(block("close", branch="work"), "member", to=root)
    repo.wiki("branch/trunk", block("branch"), "dev")
    found = now(server)
    assert (found.change.state, change.reviews.count(), "needs 1 approval" in found.holds[0]) == ("open", 0, True)


def test_what_is_shunned_leaves_the_change(repo, server, as_):
    gate(repo, approvals=1)
    change, tip = proposed(repo, as_, new="a password\n")
    comments = [{"file": "new", "line": 1, "text": "Oops"}]
    approval = services.review(as_("dev2"), change, tip, "approve", "", comments)
    services.review(as_("admin"), change, tip, "comment", "", comments)
    assert [each.code for each in threads(now(server))] == ["a password"] * 2
    repo.shun(approval.hash)
    assert "needs 1 approval" in now(server).holds[0]
    repo.shun(checkins.tree(repo.repository, tip)["new"].hash)
    assert [(each.line, each.code) for each in threads(now(server))] == [(None, "")]
    repo.shun(proposed(repo, as_, "other")[0].hash)
    server.sync()
    assert list(Change.objects.all()) == [change]


def test_a_plain_run_makes_no_query_about_changes(repo, server, as_):
    proposed(repo, as_)
    repo.ask(pattern="test")
    server.carry_out()  # a node's first report is tagged
    with CaptureQueriesContext(connection) as queries:
        run = repo.ask(pattern="test")
        server.carry_out()
    assert server.run(run).outcome == "succeeded"
    assert [each["sql"] for each in queries if "changes_" in each["sql"]] == []


@pytest.mark.parametrize(("text", "shown"), [("", ">deleted<"), ("Not so sure", "approval withdrawn")])
def test_an_approval_whose_post_is_deleted_or_edited_no_longer_counts(repo, server, as_, text, shown):
    gate(repo, approvals=1)
    change, tip = proposed(repo, as_)
    approval = review_post(repo, change, tip)
    assert not now(server).holds
    repo.post(text, "dev2", to=change.hash, previous=approval)
    assert "needs 1 approval" in now(server).holds[0]
    assert shown in server.browser("dev").get(change.get_absolute_url()).text


def test_a_change_says_that_its_target_is_merged_or_that_it_went_round_the_gate(repo, server, as_):
    gate(repo)
    first, tip = proposed(repo, as_)
    repo.wiki("branch/work", block("branch"))  # so that it is a lasting one
    repo.commit(BASE | {"more": "m"}, branch="more", parent="work")
    second = services.propose(as_("dev"), "more", "Stacked")
    repo.commit(BASE | {"new": "one\ntwo\n"}, merged=[tip])
    now(server)
    browser = server.browser("dev")
    assert "not through the gate" in browser.get(first.get_absolute_url()).text
    assert "work is already merged into trunk" in " ".join(browser.get(second.get_absolute_url()).text.split())
    assert server.api("dev").call("read_change", branch="more")["change"]["target_went_into"] == "trunk"


def test_a_binary_file_takes_no_line_comment(repo, as_):
    change, tip = proposed(repo, as_, logo="PNG\0")
    with pytest.raises(OcxError, match="is binary"):
        services.review(as_("dev2"), change, tip, "comment", "", [{"file": "logo", "line": 1, "text": "Blue"}])
