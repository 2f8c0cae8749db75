"""Files and folders that are not whole yet. The next draft in a folder removes those whose process was killed.

A draft's maker holds a lock on it, so one that is not locked belongs to no one.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".ocx-draft-"


def name_in(folder: Path) -> Path:
    return folder / (_PREFIX + secrets.token_hex(8))


@contextmanager
def within(folder: Path, *, is_folder: bool = False) -> Iterator[Path]:
    """An empty, private file or folder. It is removed at the end of the block, unless it was renamed."""
    sweep(folder)
    while True:
        draft = name_in(folder)
        (draft.mkdir if is_folder else draft.touch)(0o700 if is_folder else 0o600)
        with _locked(draft, wait=True):
            if draft.exists():  # or another's sweep came before the lock
                try:
                    yield draft
                finally:
                    remove(draft)
                return


def sweep(folder: Path) -> None:
    for draft in folder.glob(f"{_PREFIX}*"):
        with _locked(draft, wait=False) as is_locked:
            if is_locked:
                remove(draft)


def remove(draft: Path) -> None:
    with suppress(OSError):
        draft.unlink()
    shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """On a file system that has no locks, drafts are made and never swept."""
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
