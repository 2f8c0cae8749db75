"""Where OCX keeps things. No Django, so that the supervisor and a node can use it."""

import hashlib
import os
import stat
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Self

from . import atomic_files
from .errors import Busy, OcxError

VERSIONS_STATE = "versions/state.json"
RESTORING = "restoring"
"""This file is there until a restore is whole."""
_SQUASHED = 65534
"""NFS gives root's files to this account."""
_first_seen: dict[Path, os.stat_result] = {}


class FolderGone(Busy):
    """The data folder was moved or unmounted while this process ran."""


def _typed() -> str:
    shared = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return os.environ.get("OCX_DATA", "").strip() or f"{shared}/ocx"


def data() -> Path:
    """The data folder, made on first use."""
    return _made(_typed())


def holds(name: str) -> bool:
    """Makes no data folder."""
    return os.access(Path(_typed()).expanduser() / name, os.R_OK)


@cache
def _made(typed: str) -> Path:
    folder = Path(typed).expanduser().resolve()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise OcxError(f"Cannot make the data folder {folder}: {error.strerror}. Set OCX_DATA to another.") from error
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        is_own = folder.stat().st_uid == os.geteuid() or not os.geteuid()
        advice = "Make it and its disk writable" if is_own else "Run as its owner"
        raise OcxError(f"This account may not use the data folder {folder}. {advice}, or set OCX_DATA.")
    if used := next((each for each in (folder / "site.json", folder / "nodes") if each.exists()), None):
        require_owner(used)
    _first_seen[folder] = folder.stat()
    return folder


def require_owner(path: Path) -> None:
    """What root makes or changes in another account's data folder, that account's server can no longer use."""
    if sys.platform != "linux" or (uid := path.stat().st_uid) == os.geteuid():
        return
    if not os.access(path, os.R_OK) or not (os.geteuid() or uid == _SQUASHED):
        owner = f"'#{uid}'"
        with suppress(KeyError):
            owner = path.owner()
        raise OcxError(
            f"{path} belongs to {owner}. Run OCX as that account, as in `sudo -u {owner} ocx`, "
            "or stop it and give the whole data folder to this one with `chown -R`."
        )


def require_restored() -> None:
    if holds(RESTORING):
        raise OcxError(
            f"The restore into {data()} has not ended. If it broke off, run `ocx restore` again, which empties that "
            f"folder first. If you have put other data there since, delete its file {RESTORING} instead."
        )


def is_writable() -> bool:
    return _is_in_place() and os.access(data(), os.W_OK)


def _is_in_place() -> bool:
    """A mount point is left behind, and any `ocx` command makes a new folder. A restored one will do."""
    folder = data()
    return folder.is_dir() and (os.path.samestat(folder.stat(), _first_seen[folder]) or holds("site.json"))


def require_data() -> None:
    if not _is_in_place():
        raise FolderGone(f"The data folder {data()} is gone. Put it back, in place of any new one.")


def inside(name: str) -> Path:
    folder = data() / name
    if not folder.is_dir():
        require_data()  # a new one would be in its way
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def scratch_parent() -> Path:
    return _resolved(os.environ.get("OCX_SCRATCH", "").strip() or "/var/tmp")


@cache
def _resolved(typed: str) -> Path:
    return Path(typed).resolve()


def scratch() -> Path:
    """A folder for workspaces and sockets, outside the data folder.

    The containers' account must be able to walk to a workspace, and a socket's path must be short.
    """
    folder = _scratch_of(data(), scratch_parent(), os.geteuid())
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
            raise OcxError(f"{folder} belongs to another account. Remove it, or set OCX_SCRATCH.")
        folder.chmod(0o711 if os.geteuid() == 0 else 0o700)
        _keep_from_ageing(folder, found.st_ino)
    except OSError as error:
        raise OcxError(f"Cannot make {folder}: {error.strerror}. Set OCX_SCRATCH to another folder.") from error
    return folder


@cache
def _scratch_of(data: Path, parent: Path, uid: int) -> Path:
    return parent / f"ocx-{uid}-{hashlib.sha256(bytes(data)).hexdigest()[:12]}"


@cache
def _keep_from_ageing(folder: Path, _inode: int) -> None:
    """systemd-tmpfiles spares a folder that is locked, and would otherwise age out a release that is served."""
    import fcntl

    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)  # for as long as this process lives


def socket(service: str) -> Path:
    return scratch() / f"{service}.sock"


def routes() -> Path:
    """Where the app host shows the proxy what is served."""
    return scratch() / "routes"


def write_privately(path: Path, content: str | bytes, *, replace: bool = True, durable: bool = False) -> None:
    """The file appears whole, with mode 600, or not at all. If `durable`, that holds through a power cut."""
    with atomic_files.temporary(path.parent) as temp:
        temp.write_bytes(content.encode() if isinstance(content, str) else content)
        if durable:
            _flush(temp)
        (os.replace if replace else os.link)(temp, path)
    if durable:
        _flush(path.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def prune(files: Iterable[Path], kept_seconds: float, kept_bytes: int) -> None:
    """Removes the old ones, and the oldest while all are too large. Those of the last hour may be in use, and stay."""
    now, room = time.time(), kept_bytes
    for found, path in sorted(((path.stat(), path) for path in files), key=lambda each: -each[0].st_mtime):
        room, age = room - found.st_size, now - found.st_mtime
        if age > kept_seconds or (room < 0 and age > 3600):
            path.unlink()


def is_locked(name: str) -> bool:
    if not (path := data() / name).exists():
        return False
    lock = Lock.if_free(path)
    with lock or nullcontext():
        return not lock


def turn(name: str, seconds: float = 60) -> "Lock":
    """A lock in the data folder, by which the server's processes and threads take turns."""
    try:
        return Lock(inside("locks") / name, seconds=seconds)
    except BlockingIOError:
        raise Busy(f"Other work has held the lock {name} for more than {seconds:g} s. Try again soon.") from None


class Lock:
    """Held until the end of its `with` block, or of its process. After `seconds` it raises BlockingIOError."""

    def __init__(self, path: Path, *, seconds: float | None = None, shared: bool = False) -> None:
        import fcntl  # not at the top: `ocx --help` imports this module on any system

        self._file, kind = path.open("ab"), fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(self._file, kind if seconds is None else kind | fcntl.LOCK_NB)
        except OSError as error:
            if not (seconds and isinstance(error, BlockingIOError) and self._wait(kind, seconds)):
                self._file.close()
                raise

    def _wait(self, kind: int, seconds: float) -> bool:
        """flock has no time limit, and polling would be late. If the thread gets it too late, its close frees it."""
        import fcntl

        copy, got = os.dup(self._file.fileno()), threading.Event()

        def wait() -> None:
            try:
                fcntl.flock(copy, kind)
                got.set()
            finally:
                os.close(copy)

        threading.Thread(target=wait, daemon=True).start()
        return got.wait(seconds)

    @classmethod
    def if_free(cls, path: Path) -> Self | None:
        try:
            return cls(path, seconds=0)
        except BlockingIOError:
            return None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        import fcntl

        fcntl.flock(self._file, fcntl.LOCK_UN)  # closing would not do, had the process forked meanwhile
        self._file.close()
