from itertools import chain, repeat
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from django.db import OperationalError

from changes import commands, services, unreviewed
from core.mirror import direct_checkins, rebuilding
from core.mirror.models import Checkin, Ticket
from ocxlib.fossil import checkins
from ocxweb.cli import main
from tests.support import block
from tests.support.changes import BASE, check, gate, now, proposed, review_post, taken

pytestmark = pytest.mark.usefixtures("is_rebuilt_the_same")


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


def test_a_trial_that_passed_cannot_be_passed_off_as_another(repo, server, as_):
    gate(repo, checks=["test"])
    tips = {name: proposed(repo, as_, name, **{name: name})[1] for name in ("one", "two")}
    repo.commit(BASE | {"moved": "m"})
    services.merge(as_("dev"), "one", tips["one"])
    check(server)
    passed = now(server, "one").merge_checks[0].run.started["checkin"]
    request = repo.post(block("merge", branch="two", checkin=tips["two"]), to=now(server, "two").change.hash)
    repo.tag(passed, f"ocx/merging/{request[:10]}-{repo.tip()[:10]}")
    check(server, lambda tree: not {"one", "two"} <= tree.keys())
    assert "two" not in repo.tree(repo.tip())
    assert "it does not pass" in now(server, "two").merge.note


def test_a_merge_that_waits_for_its_own_checks_lets_a_later_one_pass(repo, server, as_):
    gate(repo, checks=["test"])
    _, ready = proposed(repo, as_, "ready", ready="r")
    check(server)
    _, slow = proposed(repo, as_, "slow", slow="s")
    job = taken(server)
    services.merge(as_("dev"), "slow", slow)
    assert services.merge(as_("dev"), "ready", ready).state == "merged"
    server.node.finish(job.lease_id)
    check(server)
    assert {"ready", "slow"} <= set(repo.tree(repo.tip()))


def test_a_queued_merge_is_held_by_what_comes_meanwhile(repo, server, as_):
    gate(repo, checks=["test"], approvals=1)
    changes = {name: proposed(repo, as_, name, **{name: name}) for name in ("pushed", "vetoed", "closed", "last")}
    for name, (change, tip) in changes.items():
        review_post(repo, change, tip)
        services.merge(as_("dev"), name, tip)
    assert now(server, "last").queue_place == 4
    assert server.api("dev").call("read_change", branch="closed")["change"]["queued_before"] == ["pushed", "vetoed"]
    repo.commit(BASE | {"unseen": "u"}, branch="pushed", parent="pushed")
    review_post(repo, *changes["vetoed"], verdict="changes")
    services.close(as_("dev"), changes["closed"][0])
    check(server)
    assert repo.tree(repo.tip()).keys() == {"a", "b", "last"}
    for name, why in (("pushed", "has moved"), ("vetoed", "asked for changes"), ("closed", "closed meanwhile")):
        assert why in now(server, name).merge.note


@pytest.mark.parametrize("passes", [True, False])
def test_the_command_waits_for_the_outcome(repo, server, as_, monkeypatch, passes):
    gate(repo, checks=["test"])
    _, tip = proposed(repo, as_)
    check(server)
    repo.commit(BASE | {"moved": "m"})
    monkeypatch.setattr(commands, "set_up_django", lambda: None)
    monkeypatch.setattr(commands, "sleep", lambda _: check(server, lambda tree: passes))
    done = CliRunner().invoke(main, ["merge", "work", "--checkin", tip[:8], "--user", "dev"])
    assert "It is in the merge queue" in done.output
    assert ("Merged work" if passes else "The check test failed") in done.output
    assert (done.exit_code, "new" in repo.tree(repo.tip())) == (int(not passes), passes)


@pytest.mark.parametrize("outage", ["rebuild", "database"])
def test_the_command_waits_through_an_outage(repo, server, as_, monkeypatch, outage):
    def lose_the_database_once():
        def fail(_):
            monkeypatch.setattr(commands, "_now", working)
            raise OperationalError("the database system is shutting down")

        working = commands._now
        monkeypatch.setattr(commands, "_now", fail)
        monkeypatch.setattr(commands, "connection", SimpleNamespace(close=bool))  # the test's holds its transaction

    def empty_the_mirror():
        rebuilding.begin(server.project)
        rebuilding.delete_old_rows(server.project, lambda *_: None)

    gate(repo, checks=["test"])
    _, tip = proposed(repo, as_)
    check(server)
    repo.commit(BASE | {"moved": "m"})
    pauses = chain([empty_the_mirror if outage == "rebuild" else lose_the_database_once], repeat(lambda: check(server)))
    monkeypatch.setattr(commands, "set_up_django", lambda: None)
    monkeypatch.setattr(commands, "sleep", lambda _: next(pauses)())
    done = CliRunner().invoke(main, ["merge", "work", "--checkin", tip[:8], "--user", "dev"])
    assert "Merged work" in done.output


class Crash(BaseException):
    pass


@pytest.mark.parametrize("was_pushed", [False, True])
def test_a_crash_neither_loses_nor_doubles_a_merge(repo, server, as_, monkeypatch, was_pushed):
    gate(repo)
    _, tip = proposed(repo, as_)
    (ticket, _), push = repo.ticket(title="A fault", status="Open"), direct_checkins.push

    def crash(*given):
        if was_pushed:
            push(*given)
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(direct_checkins, "push", crash)
        with pytest.raises(Crash):
            services.merge(as_("dev"), "work", tip, close_ticket=ticket)
    merge = now(server).merge
    assert [each.artifact.hash for each in Checkin.objects.all() if tip in each.parents] == [merge.result]
    assert (merge.state, merge.result, Ticket.objects.get().fields["status"]) == ("merged", repo.tip(), "Closed")
    assert [each.fields["kind"] for each in repo.answers(merge.hash)] == ["merged"]
    assert not unreviewed.everywhere(server.project)
