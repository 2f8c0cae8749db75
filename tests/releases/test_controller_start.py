"""The controller is one thread, and nothing starts it again."""

import errno
import sys
from types import SimpleNamespace

import pytest

from releases import controller, desired_state


def test_it_outlasts_a_disk_that_is_full_when_it_starts(server, monkeypatch):
    tries = []

    def mark_stale(project):
        tries.append(project)
        if len(tries) == 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(desired_state, "mark_stale", mark_stale)
    monkeypatch.setattr(controller, "threading", SimpleNamespace(Thread=lambda **_: SimpleNamespace(start=int)))
    monkeypatch.setattr(controller, "_take_requests", sys.exit)
    with pytest.raises(SystemExit):
        controller._run()
    assert tries == ["demo", "demo"]
