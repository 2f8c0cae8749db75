"""Hear from inotify that a repository was written to, so that an idle server need not poll quickly."""

import ctypes
import os
import select
import time
from collections.abc import Iterable
from pathlib import Path

from ocxlib import paths

_MODIFIED, _MOVED_IN = 0x2, 0x80
_SHORTEST_SECONDS = 0.0005
_UNWATCHED_SECONDS = 0.01


class ChangeWatcher:
    """An event comes before its commit can be seen, and on some file systems never. So the caller still has to look."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._inotify: int = self._libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        self._poll, self._last, self._sees_all = select.poll(), 0.0, False
        if self._inotify >= 0:
            self._poll.register(self._inotify, select.POLLIN)

    def watch(self, repositories: Iterable[Path]) -> None:
        """Call it again from time to time: a watch goes with its file."""
        logs = [Path(f"{path}-wal") for path in repositories]
        watched = [self._libc.inotify_add_watch(self._inotify, bytes(path), _MODIFIED) >= 0 for path in logs]
        self._sees_all = all(watched)
        self._libc.inotify_add_watch(self._inotify, bytes(paths.data()), _MOVED_IN)  # site.json, with a new project

    def wait(self, seconds: float) -> bool:
        """Until it is worth looking again, which after an event is soon, and then ever more seldom.

        Returns whether there was an event.
        """
        time.sleep(_SHORTEST_SECONDS)  # a commit is dozens of writes
        longest = seconds if self._sees_all else min(seconds, _UNWATCHED_SECONDS)
        if not self._poll.poll(int(1000 * max(min((time.monotonic() - self._last) / 2, longest), 0))):
            return False
        os.read(self._inotify, 1 << 16)
        self._last = time.monotonic()
        return True
