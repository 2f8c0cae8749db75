"""How much room the disks have, and which failures come from a full one."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import paths, site
from .errors import DiskFull, OcxError

_LEAST_BYTES, _LEAST_FILES = 16 << 20, 100
_LOW_BYTES, _LOW_FILES = (48 << 20, 1 << 30), (500, 10_000)


def is_full(path: Path) -> bool:
    return _has_less(os.statvfs(path), _LEAST_BYTES, _LEAST_FILES)


def is_low(path: Path, more: int = 0) -> bool:
    """Whether under a tenth is free, within bounds, once so many more bytes are written."""

    def tenth(whole: int, bounds: tuple[int, int]) -> int:
        return min(max(whole // 10, bounds[0]), bounds[1])

    disk = os.statvfs(path)
    return _has_less(disk, more + tenth(disk.f_blocks * disk.f_frsize, _LOW_BYTES), tenth(disk.f_files, _LOW_FILES))


def _has_less(disk: os.statvfs_result, size: int, files: int) -> bool:
    # Some file systems do not count their files, or their blocks.
    return bool(disk.f_blocks and disk.f_bavail * disk.f_frsize < size) or bool(disk.f_files and disk.f_favail < files)


def in_use() -> list[Path]:
    """One folder on each disk that this data folder needs."""
    found: dict[int, Path] = {}
    for folder in (paths.data(), *(each.path.parent for each in site.load().projects), paths.scratch_parent()):
        with suppress(OSError):
            found.setdefault(folder.stat().st_dev, folder)
    return list(found.values())


def full() -> list[Path]:
    return list(filter(is_full, in_use()))


def low() -> list[Path]:
    """With the full ones."""
    return list(filter(is_low, in_use()))


def describe(folder: Path) -> str:
    """For the server's operator, since it names a path."""
    disk = os.statvfs(folder)
    room = f"{disk.f_bavail * disk.f_frsize >> 20:,} MiB" + f" and {disk.f_favail:,} inodes" * bool(disk.f_files)
    return f"The disk of {folder} is {'full' if is_full(folder) else 'nearly full'}, with {room} free. Make room there."


def is_cause_of(error: BaseException | None) -> bool:
    """SQLite often says only "disk I/O error" or "unable to open", so its errors count whenever a disk is full."""
    while error:
        if isinstance(error, DiskFull) or getattr(error, "sqlstate", "") == "53100":  # PostgreSQL's disk_full
            return True
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        if isinstance(error, sqlite3.OperationalError):
            with suppress(OcxError):
                return "disk is full" in str(error) or bool(full())
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def naming() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, DiskFull) or not is_cause_of(error):
            raise
        raise DiskFull from error
