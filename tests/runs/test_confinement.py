"""A run's branch and tag, and patterns that are confined to some."""

import pytest

from core.accounts import people
from core.mirror import sync
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.fossil import artifacts
from runs import human_runs, services, trials
from tests.support import block


def told(server):
    server.sync()
    given = server.node.claim()
    assert server.node.call("start", given.lease_id).status_code == 200
    server.node.finish(given.lease_id)
    return given.branch, given.tag


def refused(server, run):
    server.sync()
    assert server.node.claim() is None
    return server.refusal(run)


def by_ocx(server, **fields):
    post = artifacts.ForumPost(date=artifacts.next_date(), user="ocx", title="Asked", text=block("run", **fields))
    return sync.write(server.project, post)


def test_a_run_has_a_tag_only_if_it_was_asked_for_by_it(each_fossil, repo, server):
    repo.pattern("test", command=["true"])
    tip = repo.commit({"a": "1"})
    repo.fossil("tag", "add", "v1.0", tip, "-R", repo.path, "--user", "dev")
    repo.commit({"a": "2"}, branch="v2.0")
    for checkout, expected in [
        (None, ("trunk", "")),
        (tip, ("trunk", "")),
        ("v1.0", ("trunk", "v1.0")),
        ("V1.0", ("trunk", "v1.0")),
        ("v2.0", ("v2.0", "")),
        (False, ("", "")),
    ]:
        repo.ask(pattern="test", checkout=checkout)
        assert told(server) == expected
    assert 'Only OCX may set "tag"' in server.refusal(repo.ask("admin", pattern="test", checkout=tip, tag="v1.0"))


def test_a_confined_pattern_meets_no_other_code(repo, server):
    repo.pattern("publish", command=["true"], branches=["trunk", "release-*"], tags=["v*"])
    tip = repo.commit({"a": "1"})
    other = repo.commit({"a": "2"}, branch="feature")
    repo.commit({"a": "3"}, branch="v9")
    repo.commit({"a": "4"}, branch="Trunk")
    for name in ("v1", "release-1", "verify-failed"):
        repo.tag(other, name)
    for checkout in ("feature", other, "v9", "Trunk", "release-1", "verify-failed", False):
        note = refused(server, repo.ask("admin", pattern="publish", checkout=checkout))
        assert "runs only on the branches trunk, release-* or for the tags v*" in note
    mixed = by_ocx(server, pattern="publish", checkout=tip, protect={"checkin": other, "globs": ["*"]})
    assert "is on feature" in refused(server, mixed)
    for checkout, expected in [(tip, ("trunk", "")), ("v1", ("feature", "v1"))]:
        repo.ask(pattern="publish", checkout=checkout)
        assert told(server) == expected
    with pytest.raises(NotAllowed, match="cannot be tried"):
        trials.plan_for(people.actor(server.project, "admin"), "publish", "admin")


def test_a_trigger_a_mention_a_stage_and_a_person_are_confined_too(repo, server):
    repo.pattern("publish", command=["true"], tags=["v*"], on=["*"], mention=True)
    repo.pattern("by-hand", person=True, tags=["v*"])
    repo.app("site", build="publish")
    repo.commit({"a": "1"})
    repo.post("@publish now")
    repo.stage("site")
    server.keep()
    assert server.node.claim() is None
    notes = [each.fields["note"] for each in repo.said() if each.fields.get("outcome") == "refused"]
    assert ["asked for by no tag" in note for note in notes] == [True] * 3
    with pytest.raises(OcxError, match="runs only for the tags"):
        human_runs.take(people.actor(server.project, "dev"), server.run(repo.ask(pattern="by-hand")))


@pytest.mark.parametrize("branch", ["trunk", "release-1"])
def test_a_runs_check_in_does_not_count_for_the_branch_that_it_was_pushed_to(repo, server, branch):
    repo.pattern("agent", command=["true"], user="agent-a", limits={"branch": branch})
    repo.pattern("publish", command=["true"], branches=["trunk", "release-*"])
    repo.pattern("test", command=["true"])
    repo.ask(pattern="agent")
    lease_id = server.begin()
    server.node.push(lease_id, {"a": b"the agent's"})
    server.node.finish(lease_id)
    assert "was made by a run" in refused(server, repo.ask(pattern="publish", checkout=branch))
    repo.ask(pattern="test", checkout=branch)
    assert told(server) == (branch, "")
    repo.commit({"a": "a developer's"}, branch=branch, parent=branch)
    repo.ask(pattern="publish", checkout=branch)
    assert told(server) == (branch, "")


def test_a_tag_that_was_moved_no_longer_counts(repo, server):
    repo.pattern("publish", command=["true"], tags=["v*"])
    first, second = repo.commit({"a": "1"}), repo.commit({"a": "2"})
    repo.tag(first, "v1")
    dev, run = people.actor(server.project, "dev"), by_ocx(server, pattern="publish", checkout=first, tag="v1")
    assert told(server) == ("trunk", "v1")
    services.again(dev, server.run(run))
    assert told(server) == ("trunk", "v1")
    waiting = by_ocx(server, pattern="publish", checkout=first, tag="v1")
    repo.tag(first, "v1", "-"), repo.tag(second, "v1")
    assert "no longer on this check-in" in refused(server, waiting)
    with pytest.raises(OcxError, match="has been moved"):
        services.again(dev, server.run(run))
