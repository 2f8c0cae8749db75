"""Reuse connections to SQLite files: opening one and warming its caches costs more than most reads."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, Protocol, TypeVar


class _Closable(Protocol):
    def close(self) -> None: ...


_Connection = TypeVar("_Connection", bound=_Closable)


def _is_intact(file: os.stat_result, since: os.stat_result) -> bool:
    return (file.st_ino, file.st_mode) == (since.st_ino, since.st_mode) and file.st_size >= since.st_size


class Pool(Generic[_Connection]):
    def __init__(self, connect: Callable[[Path], _Connection], reset: Callable[[_Connection], None], most_idle: int):
        self._connect, self._reset, self._most_idle = connect, reset, most_idle
        self._idle: list[tuple[Path, os.stat_result | None, _Connection]] = []
        self._guard = threading.Lock()

    @contextmanager
    def borrow(self, path: Path) -> Iterator[_Connection]:
        """Never one to a file that has been replaced, cut short or closed to us, which its cache would hide."""
        file = path.stat() if path.exists() else None
        connection = self._take(path, file) or self._connect(path)
        try:
            yield connection
        finally:
            self._reset(connection)
            with self._guard:
                self._idle.append((path, file, connection))
                if len(self._idle) > self._most_idle:
                    self._idle.pop(0)[2].close()

    def _take(self, path: Path, file: os.stat_result | None) -> _Connection | None:
        with self._guard:
            for each in [each for each in reversed(self._idle) if each[0] == path]:
                self._idle.remove(each)
                if file and each[1] and _is_intact(file, since=each[1]):
                    return each[2]
                each[2].close()
        return None
