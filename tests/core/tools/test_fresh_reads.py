"""A call that follows a push at once."""

import time
from types import SimpleNamespace

import pytest

from core.mirror import copier, heartbeat, sync
from core.mirror.models import Heartbeat
from tests.support import block


@pytest.fixture
def pauses(server, monkeypatch):
    """A sync worker is alive. In each pause of a call it takes the next step of this list, if there is one."""
    steps = []
    heartbeat.beat(heartbeat.SYNC)
    pause = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: steps.pop(0)() if steps else None)
    monkeypatch.setattr(sync, "time", pause)
    return steps


def listed_by_tool(dev):
    return [run["id"] for run in dev.call("status")["runs"]]


def listed_by_rest(dev):
    return [run["id"] for run in dev.get("/api/v1/runs/").json()["results"]]


@pytest.mark.parametrize("listed", [listed_by_tool, listed_by_rest])
def test_a_call_waits_until_the_push_is_copied_and_read(repo, server, pauses, monkeypatch, listed):
    def copy_only():
        with server.project.open() as repository:
            copier.copy(server.project, repository, lambda *_: None, lambda _: None)

    monkeypatch.setattr(sync, "_AWAIT_SECONDS", 60)
    repo.pattern("greet", command=["true"], checkout=False)
    dev = server.api("dev")
    server.sync()
    run = repo.post(block("run", pattern="greet"))
    pauses += [copy_only, server.sync]
    assert listed(dev) == [run]


def test_a_call_answers_from_the_mirror_if_the_sync_worker_is_stuck(repo, server, pauses, monkeypatch):
    monkeypatch.setattr(sync, "_AWAIT_SECONDS", 0.05)
    dev = server.api("dev")
    repo.shell("true")
    assert listed_by_tool(dev) == []


def test_a_call_does_not_wait_for_a_sync_worker_that_is_down(repo, server, pauses):
    Heartbeat.objects.all().delete()
    dev = server.api("dev")
    repo.shell("true")
    pauses.append(server.sync)
    assert listed_by_tool(dev) == []
