"""Another program holds a repository's write lock."""

import sys

import pytest

from core.accounts import links
from core.mirror import sync, write_lock
from core.mirror.models import Outgoing, Project
from nodes import placement
from ocxlib.errors import Busy
from runs.models import Run
from tests.support.repo import Repo


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(write_lock, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(sync, "_WRITE_SECONDS", 0.01)


@pytest.fixture
def well(server, tmp_path):
    with Repo(tmp_path / "well.fossil") as well:
        server.attach(well)
        server.sweep()
        yield well


def test_its_claimed_runs_free_their_slots_and_run_once_afterwards(repo, server, well):
    theirs = [repo.shell("true") for _ in range(3)]
    server.sync()
    starting, preparing = server.node.claim().lease_id, server.node.claim().lease_id
    with repo.locked():
        assert server.node.call("start", starting).status_code == 410
        other = well.shell("true")
        assert [server.node.call("start", each).status_code for each in (starting, preparing)] == [410, 410]
        assert server.carry_out() == other
        assert server.node.claim() is None
        assert "holds the write lock" in placement.waits_for(Run.objects.get(hash=theirs[0]))
    server.sync()  # the sync worker alone notices that it is free, should Redis be down
    assert not Project.objects.filter(held_up=True).exists()
    server.sweep()
    assert [server.carry_out() for _ in theirs] == theirs
    assert [repo.kinds(each) for each in theirs] == [["started", "ended"]] * 3


def test_a_start_that_fossil_has_is_not_taken_back(repo, server, monkeypatch):
    run = repo.shell("true")
    server.sync()
    lease_id, send = server.node.claim().lease_id, sync.send_outbox
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(sync, "send_outbox", lambda *arguments: sys.exit(send(*arguments)))
        server.node.call("start", lease_id)
    with repo.locked():
        server.sweep()
    assert server.node.call("start", lease_id).status_code == 200
    assert repo.kinds(run) == ["started"]


def test_a_new_run_user_waits_and_is_not_refused(repo, server, well):
    repo.pattern("agent", command=["true"], user="agent-a", checkout=False)
    run, other = repo.ask("admin", pattern="agent"), well.shell("true")
    server.sync()
    with repo.locked():
        assert server.carry_out() == other
    assert server.carry_out() == run


def test_a_write_is_kept(repo, server):
    with repo.locked(), pytest.raises(Busy, match="do not send it again"):
        sync.write(server.project, repo.draft("Later"))
    server.sweep()
    assert [each.text for each in repo.said()] == ["Later"]
    assert not Outgoing.objects.exists()


def test_a_sign_in_leaves_a_project_that_is_held_up_for_the_next_one(server, well):
    def signed_in_to():
        server.browser("dev")
        return [each.project.name for each in links.linked("dev")]

    Project.objects.filter(name="well").update(held_up=True)
    assert signed_in_to() == ["demo"]
    server.sync()
    assert signed_in_to() == ["demo", "well"]
