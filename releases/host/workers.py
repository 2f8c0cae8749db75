"""Keep a release's `workers` running."""

import threading
import time

from .containers import Containers
from .process import Process
from .status import Status

_STABLE_SECONDS = 10
_LONGEST_PAUSE = 30


class _Worker:
    def __init__(self, containers: Containers, status: Status, name: str) -> None:
        self._containers, self._status, self._name = containers, status, name
        self.process: Process | None = None
        self._failures, self._due = 0, 0.0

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


class Workers:
    def __init__(self, containers: Containers, status: Status) -> None:
        self._workers = [_Worker(containers, status, name) for name in containers.spec.settings.workers]
        self._is_stopped = False
        self._guard = threading.Lock()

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
