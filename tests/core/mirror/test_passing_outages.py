"""A repository that is away for a moment is never taken for a fault of the work that met it."""

import traceback
from contextlib import suppress

import pytest
from django.db import transaction

from changes import merge_queue, services, status
from changes.models import Change, Merge, Review
from comparisons.models import Comparison
from core.accounts import people
from core.mirror import reader, sync
from core.mirror.models import Finding, Project
from nodes import registry
from ocxlib.errors import Busy, Unreadable
from ocxlib.fossil import program, wal_permissions
from ocxlib.protocol.messages import Ended
from runs import human_runs, leases
from runs.models import Run
from tests.support import block
from tests.support.changes import BASE, check, gate


@pytest.fixture
def through_outages(server, monkeypatch):
    """Repeats a step, in which each place in the code that opens the repository finds it away once."""
    opened = Project.open

    def repeat(step=lambda: (server.sync(), server.sweep())):
        failed_at, failures = set(), None

        def fail_once(project):
            place = tuple((frame.filename, frame.lineno) for frame in traceback.extract_stack())
            if place not in failed_at and len(failed_at) == failures:  # a second would undo what the first led to
                failed_at.add(place)
                raise Unreadable("It is away.")
            return opened(project)

        with monkeypatch.context() as patch:
            patch.setattr(Project, "open", fail_once)
            while failures != (failures := len(failed_at)):
                with suppress(Unreadable):
                    step()
        assert len(failed_at) > 1
        assert not Finding.objects.exists()
        assert not [each.text for each in server.repo.said() if "It is away" in each.text]

    return repeat


def test_a_proposal_and_a_review(repo, through_outages):
    repo.commit({"a": "one"})
    tip = repo.commit({"a": "two"}, branch="work")
    repo.post(block("propose", branch="work"))
    through_outages()
    repo.post(block("review", branch="work", checkin=tip, verdict="comment", text="Fine."), sender="admin")
    through_outages()
    assert (Change.objects.count(), Review.objects.count()) == (1, 1)


def ask_to_compare(repo):
    repo.commit({"a": "wrong"})
    repo.pattern("test", command=["true"])
    repo.pattern("one", command=["true"], user="agent-one")
    repo.wiki("task/mend", "Mend a.\n\n" + block("task", check="test"))
    repo.post(block("compare", task="mend", patterns=["one"]))


def test_a_comparison(repo, through_outages):
    ask_to_compare(repo)
    through_outages()
    assert sorted(Run.objects.filter(offered=True).values_list("pattern", flat=True)) == ["one", "test"]


def test_a_pipeline_and_its_job(repo, server, through_outages):
    repo.commit({"ci.yml": "jobs:\n  test:\n    steps:\n      - run: 'true'\n"})
    repo.pattern("ci", pipeline="ci.yml")
    server.sync()
    repo.ask(pattern="ci")
    through_outages()
    assert list(Run.objects.filter(offered=True).values_list("job", flat=True)) == ["test"]


def test_the_scripts_that_an_attempts_check_protects(repo, server, through_outages):
    repo.commit({"ci.yml": "jobs:\n  test:\n    steps:\n      - run: sh ./check.sh\n", "check.sh": "exit 1\n"})
    repo.pattern("test", pipeline="ci.yml")
    repo.pattern("one", command=["true"], user="agent-one")
    repo.wiki("task/mend", "Mend a.\n\n" + block("task", check="test"))
    registry.configure("local", user="admin", slots=9)
    server.api("dev").call("compare", task="mend", patterns="one")
    attempt = next(each for each in iter(server.node.claim, None) if each.plan.pattern == "one").lease_id
    server.node.call("start", attempt)
    server.node.push(attempt, {"check.sh": b"exit 0\n"})
    leases.finish(
        leases.Claim("local", "demo", attempt.run, attempt.claim), Ended(run=attempt.run, outcome="succeeded"), b"", []
    )
    through_outages()
    assert "check.sh" in str(Run.objects.get(cause=attempt.run).request["protect"])


def test_a_run_that_a_person_takes(repo, server, through_outages):
    repo.commit({"a": "1"})
    repo.pattern("person", person=True)
    run, dev = server.run(repo.ask(pattern="person", prompt="Mend it")), people.actor(server.project, "dev")
    through_outages(lambda: human_runs.take(dev, run))
    assert server.run(run.hash).person == "dev"


@pytest.fixture
def queued_merge(repo, server, monkeypatch):
    """Its check has passed, and the next sweep makes it."""
    repo.commit(BASE)
    repo.pattern("test", command=["true"])
    gate(repo, checks=["test"])
    tip = repo.commit({"new": "1"}, branch="work")
    server.sync()
    assert services.merge(people.actor(server.project, "dev"), "work", tip).state == "queued"
    with monkeypatch.context() as patch:
        patch.setattr(merge_queue, "advance", lambda _: None)
        check(server)
    status._check_arrived.cache_clear()  # as in another process


def test_a_queued_merge(queued_merge, through_outages):
    through_outages()
    assert Merge.objects.get().state == "merged"


def test_a_queued_merge_waits_for_a_read_only_repository(server, queued_merge, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(program, "xfer", lambda *_, **__: b"error attempt\\sto\\swrite\\sa\\sreadonly\\sdatabase\n")
        patch.setattr(wal_permissions, "problem", lambda _: "It is mounted read-only.")
        server.sweep()
    assert Merge.objects.get().state == "queued"
    server.sweep()
    assert Merge.objects.get().state == "merged"


def test_a_sweep_does_not_begin_a_comparison_whose_runs_are_yet_to_be_read(repo, server, monkeypatch):
    ask_to_compare(repo)
    with transaction.atomic():  # so the database is older than the repository, as after it was restored
        server.sync()
        transaction.set_rollback(True)

    def cut_off(*_):
        if Comparison.objects.exists():
            raise Busy("The pass ends between two batches.")

    read = reader._read_safely
    with monkeypatch.context() as patch, suppress(Busy):
        patch.setattr(reader, "_read_safely", lambda project, repository, due: read(project, repository, due[:1]))
        sync.catch_up(server.project, cut_off)
    assert (Comparison.objects.count(), Run.objects.count()) == (1, 0)
    server.sweep()
    assert Run.objects.count() == 2
