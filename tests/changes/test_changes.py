"""A change from its proposal to its merge. Every test ends by losing the database, which must change nothing."""

import json

import pytest
from click.testing import CliRunner

from changes import commands, services, status, unreviewed
from changes.models import Change
from core.accounts import people
from core.mirror.models import Ticket
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.fossil import checkins
from ocxweb.cli import main
from ops.models import Notification
from runs.models import Run
from tests.support import block
from tests.support.server import LINES, finished, mirror

BASE = {"a": LINES, "b": "b\n"}


@pytest.fixture(autouse=True)
def is_rebuilt_the_same(repo, server):
    def rows():
        names = ("Change", "Review", "Comment", "Reply", "Mention", "Merge", "BranchRule")
        return {name: found for name, found in mirror().items() if name in names}

    repo.commit(BASE)
    repo.pattern("test", command=["true"])
    yield
    server.sync()
    server.sweep()
    before, said = rows(), len(repo.said())
    server.lose_database()
    server.sweep()
    assert rows() == before
    assert len(repo.said()) == said


@pytest.fixture
def as_(server):
    return lambda login: (server.sync(), people.actor(server.project, login))[1]


def gate(repo, **needs):
    repo.wiki("branch/trunk", block("branch", **needs))


def proposed(repo, as_, name="work", **files):
    tip = repo.commit(BASE | (files or {"new": "one\ntwo\n"}), branch=name)
    return services.propose(as_("dev"), name, "A title"), tip


def now(server, branch="work"):
    server.sync()
    server.sweep()
    return status.of(Change.objects.latest_of(server.project, branch))


def check(server, passes=lambda tree: True):
    """Plays a node, until no check is left."""
    server.sync()
    server.sweep()
    while job := server.node.claim():
        server.node.call("start", job.lease_id)
        outcome = "succeeded" if passes(server.repo.tree(job.checkin)) else "failed"
        server.node.finish(job.lease_id, outcome=outcome, log=b"first\nAssertionError: marmot\n")
        server.sweep()


def taken(server):
    server.sweep()
    job = server.node.claim()
    server.node.call("start", job.lease_id)
    return job


def agents_change(server, begin, files=None, **settings):
    finished(server, lease_id := begin(**settings), files or {"new": b"one\ntwo\n"})
    return now(server, f"ocx/{lease_id.run[:10]}")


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


def test_a_review_of_what_is_not_there_is_refused(repo, server, as_):
    change, tip = proposed(repo, as_)
    for file, line, why in (("old", 1, "no file"), ("new", 3, "has 2 lines")):
        with pytest.raises(OcxError, match=why):
            services.review(as_("dev2"), change, tip, "comment", "", [{"file": file, "line": line, "text": "?"}])
    services.close(as_("dev"), change)
    with pytest.raises(OcxError, match="is closed"):
        services.review(as_("dev2"), change, tip, "approve")
    services.reopen(as_("dev"), change)
    services.review(as_("dev2"), change, tip, "approve", block("close", branch="work"))
    assert (change.state, change.reviews.count()) == ("open", 1)


def test_an_approval_counts_only_for_its_checkin_and_from_another_developer(repo, server, as_):
    gate(repo, approvals=1)
    change, tip = proposed(repo, as_)
    for login in ("dev", "member"):
        services.review(as_(login), change, tip, "approve")
    assert now(server).holds
    services.review(as_("dev2"), change, tip, "approve")
    assert not now(server).holds
    later = repo.commit(BASE | {"new": "other\n"}, branch="work", parent="work")
    with pytest.raises(OcxError, match="needs 1 approval"):
        services.merge(as_("admin"), "work", later)


@pytest.mark.parametrize("has_gate", [True, False])
def test_two_changes_that_fail_together_never_both_land(repo, server, as_, has_gate):
    gate(repo, checks=["test"]) if has_gate else repo.pattern("test", command=["true"], on=["*"])
    tips = {name: proposed(repo, as_, name, **{name: name})[1] for name in ("one", "two", "three")}
    for name, tip in tips.items():
        assert services.merge(as_("dev"), name, tip).state == "queued"
    check(server, lambda tree: not {"one", "two"} <= tree.keys())
    assert repo.tree(repo.tip()).keys() == {"a", "b", "one", "three"}
    assert "it does not pass" in now(server, "two").merge.note
    assert len(checkins.leaves(repo.repository, "trunk")) == 1


def test_with_no_gate_only_a_named_override_passes_a_failure(repo, server, as_, monkeypatch):
    monkeypatch.setattr(commands, "set_up_django", lambda: None)
    _, tip = proposed(repo, as_)
    ticket, _ = repo.ticket(title="A fault", status="Open")
    repo.ask(pattern="test", checkout="work")
    check(server, lambda tree: False)
    words = ["merge", "work", "--checkin", tip]
    for more in ([], ["--override", "lint"]):
        held = CliRunner().invoke(main, words + more)
        assert (held.exit_code, "The check test failed" in held.output) == (1, True)
    gate(repo, checks=["test"])
    assert "No override passes a gate" in CliRunner().invoke(main, [*words, "--override", "test"]).output
    repo.wiki("branch/trunk", "Only a description.")
    assert CliRunner().invoke(main, [*words, "--override", "test", "--close-ticket", ticket]).exit_code == 0
    assert Ticket.objects.get().fields["status"] == "Closed"


def test_a_broken_gate_holds_every_merge(repo, server, as_):
    gate(repo, aprovals=1)
    with pytest.raises(OcxError, match="is broken"):
        services.merge(as_("dev"), "work", proposed(repo, as_)[1])


def test_a_comment_follows_its_line_and_a_suggestion_is_applied(repo, server, as_):
    change, tip = proposed(repo, as_, new="one\r\ntwo\r\n")
    comments = [{"file": "new", "line": 1, "text": "Hm"}, {"file": "new", "line": 2, "text": "```suggestion\n2\n```"}]
    server.api("dev2").call("review", branch="work", checkin=tip, verdict="changes", comments=json.dumps(comments))
    repo.commit(BASE | {"new": "zero\r\nuno\r\ntwo\r\n"}, branch="work", parent="work")
    first, second = status.threads(now(server))
    assert (first.line, first.code, second.line) == (None, "one", 3)
    made = services.apply_suggestion(as_("dev"), change, second.comment.key)
    assert repo.tree(made)["new"][1] == b"zero\r\nuno\r\n2\r\n"
    server.api("dev").call("reply_to_comment", branch="work", comment=first.comment.key, text="Done", resolve=True)
    read = server.api("member").call("read_change", branch="work")["comments"]
    assert [(each["resolved"], len(each["replies"])) for each in read] == [(True, 1), (True, 0)]


def test_read_diff_of_a_branch_is_against_its_merge_base(repo, server, as_):
    proposed(repo, as_, new="one\n")
    repo.commit(BASE | {"new": "one\n", "more": "m\n"}, branch="work", parent="work")
    repo.commit({"a": LINES})
    shown = server.api("dev").call("read_diff", checkout="work")
    assert (shown["old"], shown["files"]) == (now(server).base, 2)


def test_a_mention_tells_that_person_once(repo, server, as_, settings):
    settings.EMAIL_HOST = "localhost"
    repo.sql("UPDATE user SET info = login || '@example.org'")
    change, tip = proposed(repo, as_)
    services.review(as_("dev"), change, tip, "comment", "See, @Dev2. Not `@admin`, x@member or @outsider.")
    assert list(Notification.objects.values_list("to", flat=True)) == ["dev2@example.org"]


def test_what_goes_round_the_gate_is_found(repo, server, as_):
    gate(repo)
    services.merge(as_("dev"), "work", proposed(repo, as_)[1])
    direct = repo.commit({"a": "pushed"})
    repo.commit({"a": "elsewhere"}, branch="other")
    assert [each.name for each in services.unproposed(as_("dev"))] == ["other"]
    assert [each.artifact.hash for each in unreviewed.on_branch(server.project, "trunk")] == [direct]


def test_asking_for_changes_continues_the_agent(repo, server, as_, begin):
    gate(repo, checks=["test"], approvals=1)
    found = agents_change(server, begin)
    change = found.change
    assert change.get_absolute_url() in repo.reports(change.run, "ended")[0].text
    check(server, lambda tree: False)
    services.review(as_("dev"), change, found.tip, "changes", "", [{"file": "new", "line": 2, "text": "Say three"}])
    job = taken(server)
    assert all(part in job.stdin for part in ("Say three", ">    2 two", "The end of its log"))
    tip = server.node.push(job.lease_id, {"new": b"one\nthree\n"})["checkin"]
    assert server.node.tool(job.lease_id, "review", branch=change.branch, checkin=tip, verdict="approve")[0] == 200
    server.node.finish(job.lease_id)
    check(server)
    assert now(server, change.branch).approvers == []
    services.review(as_("dev"), change, tip, "approve")
    assert services.merge(as_("dev"), change.branch, tip).state == "merged"
    assert Change.objects.count() == 1


def test_the_agent_resolves_a_conflict_with_a_real_merge(each_fossil, repo, server, as_, begin):
    found = agents_change(server, begin, {"b": b"ours\n"})
    name, target = found.change.branch, repo.commit(BASE | {"b": "theirs\n", "c": "c\n"})
    assert now(server, name).conflicts == ["b"]
    services.ask_agent(as_("dev"), found.change, "conflicts")
    job = taken(server)
    marked = repo.tree(job.checkin)["b"][1]
    assert [line[:3] for line in marked.splitlines()] == [b"<<<", b"our", b"|||", b"b", b"===", b"the", b">>>"]
    first = server.node.push(job.lease_id, {"other": b"o"})["checkin"]
    assert checkins.parents(repo.repository, first) == (found.tip, target)
    assert "marks of a conflict" in now(server, name).holds[0]
    finished(server, job.lease_id, {"b": b"both\n"})
    services.merge(as_("dev"), name, now(server, name).tip)
    assert [repo.tree(repo.tip())[path][1] for path in "bc"] == [b"both\n", b"c\n"]


def test_automatic_rounds_are_bounded(repo, server, begin):
    gate(repo, checks=["test"])
    agents_change(server, begin, rounds=2)
    for number in range(3):
        server.sweep()
        server.carry_out(outcome="failed")
        if number < 2:
            finished(server, taken(server).lease_id, {"new": b"%d" % number})
    server.sweep()
    assert Run.objects.filter(pattern="agent").count() == 3
    assert not Run.objects.exclude(state="ended").exists()


@pytest.mark.parametrize("held", [{"secrets": ["KEY"]}, {"apis": {"URL": {"url": "https://api.test"}}}])
def test_a_check_with_secrets_waits_for_a_go_on_an_agents_code(repo, server, as_, begin, held):
    repo.pattern("test", command=["true"], **held)
    gate(repo, checks=["test"])
    found = agents_change(server, begin)
    assert [each.state for each in found.checks] == ["needs_go"]
    with pytest.raises(NotAllowed):
        services.run_checks(as_("member"), found.change)
    with pytest.raises(OcxError, match="has moved"):
        services.run_checks(as_("dev"), found.change, repo.tip())
    services.run_checks(as_("dev"), found.change, found.tip)
    assert [each.state for each in now(server, found.change.branch).checks] == ["running"]


def test_a_pipeline_as_a_check_gets_no_other_patterns_secrets(repo, server, as_):
    repo.pattern("ci", pipeline="ci.yml")
    repo.pattern("keys", jobs_of=["ci"], secrets=["KEY"], ask=["admins"])
    gate(repo, checks=["ci"])
    proposed(repo, as_, **{"ci.yml": "jobs: {unit: {steps: [make]}, publish: {pattern: keys, steps: [make]}}\n"})
    check(server)
    assert list(Run.objects.exclude(job="").values_list("job", flat=True)) == ["unit"]
    found = now(server)
    assert ([(each.name, each.state) for each in found.checks], found.edited_pipelines) == (
        [("ci", "passed")],
        ["ci.yml"],
    )
