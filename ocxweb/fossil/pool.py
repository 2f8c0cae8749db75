"""Reuse connections to repositories: opening one and preparing its statements costs more than most reads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .repository import Repository

_MOST_IDLE = 8
_idle: list[Repository] = []
_guard = threading.Lock()


@contextmanager
def borrow(path: Path) -> Iterator[Repository]:
    with _guard:
        repository = next((each for each in reversed(_idle) if each.path == path), None)
        if repository:
            _idle.remove(repository)
    if repository and repository.was_replaced():
        repository.close()
        repository = None
    repository = repository or Repository(path)
    try:
        yield repository
    finally:
        repository.drop_cache()
        with _guard:
            _idle.append(repository)
            if len(_idle) > _MOST_IDLE:
                _idle.pop(0).close()
