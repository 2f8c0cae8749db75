"""When the sync worker makes a pass."""

from contextlib import closing

import pytest

from core.mirror import copier, worker
from nodes import wire
from ocxlib.protocol.messages import Ended
from runs.models import Run


@pytest.fixture
def watch(repo, server, monkeypatch):
    monkeypatch.setattr(worker, "_REPORT_SECONDS", 3600)
    watch = worker._Watch(server.project, repo.path)
    with closing(watch.repository):
        assert watch.is_due()
        watch.catch_up()
        assert not watch.is_due()
        yield watch


def start_a_run(repo, server, watch):
    repo.shell("true")
    assert watch.is_due()
    watch.catch_up()
    lease_id = server.node.claim().lease_id
    assert server.node.call("start", lease_id).status_code == 200
    return lease_id


def test_a_nodes_report_waits_but_not_a_persons_post(repo, server, watch):
    lease_id = start_a_run(repo, server, watch)
    assert not watch.is_due()
    repo.tell("stop", lease_id.run)
    assert watch.is_due()


def test_a_report_waits_only_for_a_time(repo, server, watch, monkeypatch):
    start_a_run(repo, server, watch)
    assert not watch.is_due()
    monkeypatch.setattr(worker, "_REPORT_SECONDS", 0)
    assert watch.is_due()
    watch.catch_up()
    assert Run.objects.get().state == "running"


def test_a_short_runs_reports_share_one_pass(repo, server, watch, monkeypatch):
    lease_id = start_a_run(repo, server, watch)
    batches, store = [], copier._store
    monkeypatch.setattr(copier, "_store", lambda *arguments: batches.append(arguments) or store(*arguments))
    assert server.node.finish(lease_id).status_code == 200
    assert [each.blob.sender for each in batches[0][-1]] == ["node-local"] * 2
    assert Run.objects.get().outcome == "succeeded"


def test_a_result_that_is_sent_again_before_any_pass_is_written_once(repo, server, watch):
    repo.shell("true")
    server.carry_out()  # a node's first report is followed by a tag, whose push would take the result along
    repo.shell("true")
    lease_id = start_a_run(repo, server, watch)
    result = wire.Result(lease_id=lease_id, ended=Ended(run=lease_id.run, outcome="succeeded"), wants_next=True)
    assert server.node.call("finish", result).json()["queued"]
    assert server.node.finish(lease_id).status_code == 200
    assert repo.kinds(lease_id.run) == ["started", "ended"]
