"""Temporary files and folders. Making one removes those in its folder whose process was killed.

Each is locked by its maker, so one that is not locked belongs to no one.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".ocx-path-"


def name_in(folder: Path) -> Path:
    return folder / (_PREFIX + secrets.token_hex(8))


@contextmanager
def temporary(folder: Path, *, is_folder: bool = False) -> Iterator[Path]:
    """An empty, private file or folder. It is removed at the end of the block, unless it was renamed."""
    sweep(folder)
    while True:
        path = name_in(folder)
        (path.mkdir if is_folder else path.touch)(0o700 if is_folder else 0o600)
        with _locked(path, wait=True):
            if path.exists():  # or another's sweep came before the lock
                try:
                    yield path
                finally:
                    remove(path)
                return


def sweep(folder: Path) -> None:
    for path in folder.glob(f"{_PREFIX}*"):
        with _locked(path, wait=False) as is_locked:
            if is_locked:
                remove(path)


def remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """On a file system that has no locks, they are made and never swept."""
    import fcntl  # not at the top: `ocx --help` imports this module on any system

    descriptor, is_locked = None, False
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        is_locked = True
    try:
        yield is_locked
    finally:
        if descriptor is not None:
            os.close(descriptor)
