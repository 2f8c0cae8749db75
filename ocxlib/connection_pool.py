"""Reuse connections to SQLite files: opening one and warming its caches costs more than most reads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, Protocol, TypeVar


class _Closable(Protocol):
    def close(self) -> None: ...


_Connection = TypeVar("_Connection", bound=_Closable)


class Pool(Generic[_Connection]):
    def __init__(self, connect: Callable[[Path], _Connection], reset: Callable[[_Connection], None], most_idle: int):
        self._connect, self._reset, self._most_idle = connect, reset, most_idle
        self._idle: list[tuple[Path, int, _Connection]] = []
        self._guard = threading.Lock()

    @contextmanager
    def borrow(self, path: Path) -> Iterator[_Connection]:
        """Never one to a file that has been replaced."""
        inode = path.stat().st_ino if path.exists() else 0
        connection = self._take(path, inode) or self._connect(path)
        try:
            yield connection
        finally:
            self._reset(connection)
            with self._guard:
                self._idle.append((path, inode, connection))
                if len(self._idle) > self._most_idle:
                    self._idle.pop(0)[2].close()

    def _take(self, path: Path, inode: int) -> _Connection | None:
        with self._guard:
            for each in [each for each in reversed(self._idle) if each[0] == path]:
                self._idle.remove(each)
                if each[1] == inode:
                    return each[2]
                each[2].close()
        return None
