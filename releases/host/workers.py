"""Keep a release's `workers` running."""

import threading
import time
from collections.abc import Callable

from .containers import Containers
from .process import Process
from .status import Status

_STABLE_SECONDS = 10
_LONGEST_PAUSE = 30


class _Worker:
    def __init__(self, containers: Containers, status: Status, name: str, changed: Callable[[], None]) -> None:
        self._containers, self._status, self._name, self._changed = containers, status, name, changed
        self.process: Process | None = None
        self._failures, self._due = 0, 0.0

    @property
    def is_stable(self) -> bool:
        return bool(self.process and not self.process.over.is_set() and not self._failures)

    def keep(self) -> None:
        now = time.monotonic()
        if self.process and not self.process.over.is_set():
            if self._failures and now - self.process.began > _STABLE_SECONDS:
                self._failures = 0
                self._status.report(self._name, "running")
        elif now >= self._due:
            if self._failures < 2:  # one that keeps ending is failing until it has lasted
                self._status.report(self._name, "running")
            command = self._containers.spec.settings.workers[self._name]
            self.process = Process(self._containers, self._name, command, self._containers.endless, on_end=self._ended)

    def _ended(self, process: Process) -> None:
        if process.stop_note:
            self._status.report(self._name, "stopped")
            return
        self._due = time.monotonic() + min(2**self._failures - 1, _LONGEST_PAUSE)
        self._failures += 1
        if self._failures >= 2:
            self._status.report(self._name, "failing", f"It keeps ending. {process.cause}")
        self._changed()


class Workers:
    def __init__(self, containers: Containers, status: Status, changed: Callable[[], None]) -> None:
        """It calls `changed` when one ends by itself."""
        self._workers = [_Worker(containers, status, name, changed) for name in containers.spec.settings.workers]
        self._is_stopped = False
        self._guard = threading.Lock()

    @property
    def are_stable(self) -> bool:
        return all(worker.is_stable for worker in self._workers)

    def keep(self) -> None:
        with self._guard:
            for worker in () if self._is_stopped else self._workers:
                worker.keep()

    def stop(self) -> None:
        with self._guard:
            self._is_stopped = True
        running = [worker.process for worker in self._workers if worker.process]
        for process in running:
            process.stop()
        for process in running:
            process.over.wait()
