"""Runs in a container: writes /data to standard output as a tar archive, while an app may be changing it."""

import shutil
import sqlite3
import sys
import tarfile
from contextlib import closing, suppress
from pathlib import Path

LEFT_OUT = "cannot be read, and what it holds was left out."
_COPY = Path("/tmp/copy")
_TRIES = 5


def is_database(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                return file.read(16) == b"SQLite format 3\0"
    return False


def copy(path: Path) -> bool:
    """Whether the copy is whole. If it is a database, that includes its journal."""
    _COPY.unlink(missing_ok=True)
    if is_database(path):
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=60)) as source:
                source.execute("BEGIN")
                source.execute("SELECT count(*) FROM sqlite_master").fetchall()
                with closing(sqlite3.connect(_COPY)) as target:
                    source.backup(target)
        except sqlite3.Error as error:
            print(f"{path} was copied as a plain file: {error}.", file=sys.stderr)
        else:
            return True
    for _ in range(_TRIES):
        before = path.stat()
        shutil.copyfile(path, _COPY)
        if (path.stat().st_mtime_ns, path.stat().st_size) == (before.st_mtime_ns, before.st_size):
            return False
    print(f"{path} kept changing while it was copied.", file=sys.stderr)
    return False


def add(tar: tarfile.TarFile, folder: Path) -> None:
    journals: set[str] = set()
    for name in sorted(each.name for each in folder.iterdir()):
        path = folder / name
        try:
            member = None if name in journals else tar.gettarinfo(path, str(path.relative_to("/data")))
            if member and member.isreg():
                journals |= {name + end for end in ("-wal", "-shm", "-journal")} if copy(path) else set()
                member.size = _COPY.stat().st_size
                with _COPY.open("rb") as file:
                    tar.addfile(member, file)
            elif member:
                tar.addfile(member)
                if member.isdir():
                    add(tar, path)
        except FileNotFoundError:
            pass  # removed meanwhile
        except PermissionError:
            print(f"{path} {LEFT_OUT}", file=sys.stderr)


if __name__ == "__main__":
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
        add(archive, Path("/data"))
