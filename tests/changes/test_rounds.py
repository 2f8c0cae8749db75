"""The loop with an agent."""

import pytest

from changes import services
from changes.models import Change
from ocxlib.fossil import checkins, merger
from runs.models import Run
from tests.support import block
from tests.support.changes import BASE, agents_change, check, gate, now, review_post, taken
from tests.support.server import finished

pytestmark = pytest.mark.usefixtures("is_rebuilt_the_same")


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


@pytest.mark.parametrize("pattern", [{"command": ["true"], "on": ["*"], "ask": ["agent-a"]}, {"pipeline": "ci.yml"}])
def test_fix_the_checks_gives_the_agent_the_end_of_the_log(repo, server, begin, pattern):
    repo.pattern("test", **pattern)
    gate(repo, checks=["test"])
    name = agents_change(server, begin, {"ci.yml": b"jobs: {unit: {steps: [make]}}\n"}).change.branch
    api = server.api("dev")
    assert "no failed check" in api.error("fix_change", 400, branch=name, what="checks")
    check(server, lambda tree: False)
    once = {"branch": name, "what": "checks", "headers": {"Idempotency-Key": "one"}}
    assert api.call("fix_change", **once)["working"] == api.call("fix_change", **once)["working"]
    assert "working on the branch already" in api.error("fix_change", 400, branch=name, what="checks")
    job = taken(server)
    assert "AssertionError: marmot" in job.stdin
    finished(server, job.lease_id, {"fix": b"f"})
    check(server)
    assert (now(server, name).holds, Change.objects.count()) == ([], 1)


def test_a_log_from_a_thread_with_fewer_readers_stays_there(repo, server, as_, begin):
    repo.grant("member", "4jko")
    found = agents_change(server, begin)
    repo.ticket(title="A secret", icomment=block("run", pattern="test", checkout=found.tip))
    check(server, lambda tree: False)
    services.ask_agent(as_("dev"), found.change, "checks")
    told = taken(server).stdin
    assert ("The check test failed" in told, "marmot" in told) == (True, False)


def test_a_failure_of_the_merged_result_is_fixed_there(repo, server, as_, begin):
    gate(repo, checks=["test"])
    found = agents_change(server, begin)
    name, target = found.change.branch, repo.commit(BASE | {"moved": "m"})
    services.merge(as_("dev"), name, found.tip)
    check(server, lambda tree: "moved" not in tree)
    services.ask_agent(as_("dev"), found.change, "checks")
    job = taken(server)
    assert ("failed on the merged result" in job.stdin, "moved" in repo.tree(job.checkin)) == (True, True)
    finished(server, job.lease_id, {"fix": b"f"})
    assert checkins.parents(repo.repository, repo.tip(name)) == (found.tip, target)


def test_conflicts_that_no_file_can_show_are_told_in_notes(repo, server, as_, begin):
    repo.commit(before := BASE | {"image": b"\0old", "edited": "e\n", "removed": "r\n"})
    lease_id = begin()
    ours = {"image": b"\0ours", "both": b"ours\n", "edited": b"more\n", "place": b"a file\n"}
    finished(server, lease_id, ours, removed=["removed"])
    del before["edited"]
    target = repo.commit(before | {"image": b"\0theirs", "both": "theirs\n", "removed": "more\n", "place/in": "i\n"})
    found = now(server, name := f"ocx/{lease_id.run[:10]}")
    assert {"image", "both", "edited", "removed"} < set(found.conflicts)
    services.ask_agent(as_("dev"), found.change, "conflicts")
    job = taken(server)
    given = {path: content for path, (_, content) in repo.tree(job.checkin).items()}
    assert all(f"\n{path}: ".encode() in given[merger.NOTES] for path in (*ours, "removed"))
    assert (given["image"], given["image.theirs"], given["both.theirs"]) == (b"\0ours", b"\0theirs", b"theirs\n")
    server.node.push(job.lease_id, {"both": b"both\n"})
    assert merger.NOTES in now(server, name).holds[0]
    finished(server, job.lease_id, {"both": b"both\n"}, removed=[merger.NOTES, "image.theirs", "both.theirs"])
    tip = now(server, name).tip
    assert checkins.contains(repo.repository, tip, target)
    services.merge(as_("dev"), name, tip)
    assert repo.tree(repo.tip()).keys() == {*BASE, "image", "both", "edited", "removed", "place.file", "place/in"}


def test_a_review_that_comes_while_the_agent_works_has_one_round_afterwards(repo, server, as_, begin):
    found = agents_change(server, begin, ask=["developers"])
    review_post(repo, found.change, found.tip, "member", verdict="changes", text="Not mine to ask")
    assert now(server, found.change.branch).working is None
    review_post(repo, found.change, found.tip, verdict="changes", text="First")
    server.sync()
    first = taken(server)
    for sender in ("dev", "admin"):
        services.review(as_(sender), found.change, found.tip, "changes", f"Says {sender}")
    assert Run.objects.count() == 2
    finished(server, first.lease_id, {"new": b"1"})
    second = taken(server)
    assert second.checkin == repo.tip(found.change.branch)
    assert all(f"{sender} reviewed it" in second.stdin for sender in ("dev", "admin"))
    finished(server, second.lease_id, {"new": b"2"})
    server.sweep()
    assert Run.objects.count() == 3


def test_a_round_that_changes_nothing_is_not_repeated_and_a_person_renews_the_count(repo, server, as_, begin):
    found = agents_change(server, begin, {"b": b"ours\n"}, rounds=3)
    repo.commit(BASE | {"b": "theirs\n"})
    server.sync()
    server.node.finish(taken(server).lease_id)
    assert now(server, found.change.branch).working is None
    services.ask_agent(as_("dev"), found.change, "conflicts")
    finished(server, taken(server).lease_id, {"b": b"both\n"})
    repo.commit(BASE | {"b": "again\n"})
    assert now(server, found.change.branch).working.prompt.startswith("Resolve the conflicts")


@pytest.mark.parametrize("limits", [{}, {"branch": "ocx/docs"}])
def test_a_review_has_its_round_if_the_branch_was_proposed_while_its_first_run_worked(server, as_, begin, limits):
    lease_id = begin(limits=limits)
    tip = server.node.push(lease_id, {"new": b"1"})["checkin"]
    change = services.propose(as_("dev"), limits.get("branch", f"ocx/{lease_id.run[:10]}"), "A title")
    services.review(as_("dev2"), change, tip, "changes", "Say two")
    assert now(server, change.branch).working.hash == lease_id.run
    server.node.finish(lease_id)
    server.sync()
    assert "Say two" in taken(server).stdin
