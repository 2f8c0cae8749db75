"""One thread polls the disks for all of a process's containers, because most of a poll's cost is the waking."""

import os
import threading
from collections.abc import Callable


class _Poller:
    def __init__(self) -> None:
        self._changed, self._is_running = threading.Condition(), False
        self._polls: dict[threading.Event, Callable[[], float]] = {}

    def repeat(self, poll: Callable[[], float], done: threading.Event) -> None:
        with self._changed:
            self._polls[done] = poll
            self._changed.notify()
            if not self._is_running:
                threading.Thread(target=self._run, daemon=True).start()
                self._is_running = True
        done.wait()
        with self._changed:
            del self._polls[done]
            self._changed.notify()

    def _run(self) -> None:
        with self._changed:
            try:
                while self._polls:
                    pauses = {done: poll() for done, poll in self._polls.items() if not done.is_set()}
                    for done, pause in pauses.items():
                        if not pause:
                            done.set()
                    self._changed.wait(min(filter(None, pauses.values()), default=None))
            finally:
                self._is_running = False


_pollers: dict[int, _Poller] = {}
"""One for each process, since a fork does not inherit the thread."""


def repeat(poll: Callable[[], float], done: threading.Event) -> None:
    """Returns once `done` is set, as it is when a poll returns 0. Any other number is the longest pause."""
    _pollers.setdefault(os.getpid(), _Poller()).repeat(poll, done)
