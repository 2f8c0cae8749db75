"""A repository that is away for a moment is never taken for a fault of the message that was being read."""

import traceback
from contextlib import suppress

import pytest

from changes.models import Change, Review
from core.mirror.models import Finding, Project
from ocxlib.errors import Unreadable
from runs.models import Run
from tests.support import block


@pytest.fixture
def sync_through_outages(server, monkeypatch):
    """Each place in the code that opens the repository finds it away once."""
    opened = Project.open

    def sync():
        failed_at = set()

        def fail_once(project):
            place = tuple((frame.filename, frame.lineno) for frame in traceback.extract_stack())
            if place not in failed_at:
                failed_at.add(place)
                raise Unreadable("It is away.")
            return opened(project)

        with monkeypatch.context() as patch:
            patch.setattr(Project, "open", fail_once)
            failures = None
            while failures != (failures := len(failed_at)):
                with suppress(Unreadable):
                    server.sync()
                    server.sweep()
        assert len(failed_at) > 1
        assert not Finding.objects.exists()
        assert not [each.text for each in server.repo.said() if "It is away" in each.text]

    return sync


def test_a_proposal_and_a_review(repo, sync_through_outages):
    repo.commit({"a": "one"})
    tip = repo.commit({"a": "two"}, branch="work")
    repo.post(block("propose", branch="work"))
    sync_through_outages()
    repo.post(block("review", branch="work", checkin=tip, verdict="comment", text="Fine."), sender="admin")
    sync_through_outages()
    assert (Change.objects.count(), Review.objects.count()) == (1, 1)


def test_a_comparison(repo, server, sync_through_outages):
    repo.commit({"a": "wrong"})
    repo.pattern("test", command=["true"])
    repo.pattern("one", command=["true"], user="agent-one")
    repo.wiki("task/mend", "Mend a.\n\n" + block("task", check="test"))
    server.sync()
    repo.post(block("compare", task="mend", patterns=["one"]))
    sync_through_outages()
    assert sorted(Run.objects.filter(offered=True).values_list("pattern", flat=True)) == ["one", "test"]


def test_a_pipeline_and_its_job(repo, server, sync_through_outages):
    repo.commit({"ci.yml": "jobs:\n  test:\n    steps:\n      - run: 'true'\n"})
    repo.pattern("ci", pipeline="ci.yml")
    server.sync()
    repo.ask(pattern="ci")
    sync_through_outages()
    assert list(Run.objects.filter(offered=True).values_list("job", flat=True)) == ["test"]
