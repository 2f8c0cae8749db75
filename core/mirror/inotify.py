"""Hear from inotify that a repository was written to, so that an idle server need not poll quickly."""

import ctypes
import os
import select
import time
from collections.abc import Iterable
from pathlib import Path

_MODIFIED = 0x2
_SHORTEST_SECONDS = 0.001
_UNWATCHED_SECONDS = 0.01
_LONGEST_SECONDS = 0.5


class ChangeWatcher:
    """An event comes before its commit can be seen, and on some file systems never. So the caller still has to look."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._inotify: int = self._libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        self._poll, self._last, self._longest = select.poll(), 0.0, _UNWATCHED_SECONDS
        if self._inotify >= 0:
            self._poll.register(self._inotify, select.POLLIN)

    def watch(self, repositories: Iterable[Path]) -> None:
        """Call it again from time to time: a watch goes with its file."""
        logs = [Path(f"{path}-wal") for path in repositories]
        watched = [self._libc.inotify_add_watch(self._inotify, bytes(path), _MODIFIED) >= 0 for path in logs]
        self._longest = _LONGEST_SECONDS if all(watched) else _UNWATCHED_SECONDS

    def wait(self) -> None:
        """Until it is worth looking again. After an event that is soon, and then ever more seldom."""
        time.sleep(_SHORTEST_SECONDS)  # a commit is dozens of writes
        if self._poll.poll(1000 * min((time.monotonic() - self._last) / 2, self._longest)):
            os.read(self._inotify, 1 << 16)
            self._last = time.monotonic()
