"""The caches of a machine. Each is a tar archive in the data folder, which no container ever sees.

Unpacking takes long, so beside the workspaces lies a spare copy of each, which a run takes with one rename. The next
spare is made after the run has been reported. It comes from the archive, unless that run may write this very cache.
"""

import hashlib
import logging
import os
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

from ocxlib import atomic_files, paths
from ocxlib.errors import OcxError
from ocxlib.protocol.caches import MAIN
from ocxlib.sandbox import temp_workspace
from ocxlib.sandbox.workspace import Workspace, container_uid

_DAY = 86400
_UNUSED_SECONDS = 14 * _DAY
_BLOCK = 4096

log = logging.getLogger(__name__)


class Contents(NamedTuple):
    fingerprint: str
    """Of the files' names, modes, sizes and times. It shows a change, but a program could forge it."""
    size: int
    """The most that they take, unpacked or in an archive."""


class Entry(NamedTuple):
    key: str
    scope: str
    contents: Contents

    @property
    def archive(self) -> Path:
        return _folder() / f"{_prefix(self.key, self.scope)}{self.contents.fingerprint}-{self.contents.size}.tar"


def _folder() -> Path:
    return paths.data() / "caches"


def _prefix(key: str, scope: str) -> str:
    return f"{key}-{'main' if scope.startswith(MAIN) else 'branch'}-{hashlib.sha256(scope.encode()).hexdigest()[:32]}-"


def _spare(archive: Path) -> Path:
    (folder := paths.scratch() / "caches").mkdir(0o700, exist_ok=True)
    return folder / archive.stem


def _lock_file(key: str) -> Path:
    return paths.inside("locks") / f"cache-{key[:2]}"


def room() -> int:
    """In bytes, for all archives and spares."""
    typed = os.environ.get("OCX_CACHE_MB", "").strip() or "10240"
    if not typed.isdecimal():
        raise OcxError("OCX_CACHE_MB must be a whole number of MiB, such as 10240. Correct it, or unset it.")
    return int(typed) << 20


def contents_of(folder: Path) -> Contents:
    """`find` is several times as quick as Python, and follows no link."""
    command = ["find", ".", "-mindepth", "1", "-type", "d", "-printf", r"0 %m %P/\0"]
    command += ["-o", "!", "-type", "s", "-printf", r"%s %m %T@ %P//%l\0"]  # tar leaves out sockets
    lines = sorted(subprocess.run(command, cwd=folder, capture_output=True).stdout.split(b"\0")[:-1])
    size = sum(int(line.partition(b" ")[0]) + _BLOCK for line in lines)
    return Contents(hashlib.sha256(b"\0".join(lines)).hexdigest()[:32], size)


def fetch(key: str, scopes: list[str], into: Workspace) -> Entry | None:
    """Fills the checkout of an empty workspace from the first scope that has this key."""
    with paths.Lock(_lock_file(key), shared=True):  # the last run's files may still be being saved
        for scope in scopes:
            for archive in _folder().glob(f"{_prefix(key, scope)}*"):
                *_, fingerprint, size = archive.stem.split("-")
                entry = Entry(key, scope, Contents(fingerprint, int(size)))
                if _take_spare(entry, into) or _unpack(entry, into):
                    with suppress(FileNotFoundError):
                        os.utime(archive)
                    return entry
    return None


def _take_spare(entry: Entry, into: Workspace) -> bool:
    try:
        _spare(entry.archive).rename(into.src)
    except FileNotFoundError:
        return False
    # A power cut, or the system's clean-up of /var/tmp, may have cost it files.
    return contents_of(into.src) == entry.contents or _emptied(into)


def _unpack(entry: Entry, into: Workspace) -> bool:
    try:
        with entry.archive.open("rb") as file:
            _tar(["--extract", "--preserve-permissions"], into.src, container_uid(), stdin=file)
        if contents_of(into.src) != entry.contents:  # tar takes some archives that are cut short
            raise OSError("Its files differ from those that were saved.")
    except OSError as error:
        log.warning("A cache cannot be unpacked, and is dropped. %s", error)
        entry.archive.unlink(missing_ok=True)
        return _emptied(into)
    return True


def _emptied(workspace: Workspace) -> bool:
    workspace.remove()
    workspace.create()
    return False


def _tar(
    words: list[str], folder: Path, user: int | None, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None
) -> None:
    done = subprocess.run(
        ["nice", "tar", "--file=-", *words],
        cwd=folder,
        env={"PATH": os.environ.get("PATH", os.defpath)},
        stdin=stdin,
        stdout=stdout,
        stderr=subprocess.PIPE,
        user=user,
        group=user,
        extra_groups=[] if user else None,
    )
    if done.returncode:
        raise OSError(done.stderr.decode(errors="replace")[:300].strip())


def settle(key: str, used: Workspace, cleanup: ExitStack, read: Entry | None, written: Entry | None) -> None:
    """Saves what a run left as `written`, makes the spares, and then cleans up. It does so in the background."""
    lock = paths.Lock.if_free(_lock_file(key))  # now, so that a run that follows at once waits for it

    def work() -> None:
        try:
            with cleanup, lock or paths.Lock(_lock_file(key)):
                if written:
                    _save(written, used)
                if read and read.archive.exists() and not _spare(read.archive).exists():
                    with temp_workspace.workspace() as fresh:
                        if _unpack(read, fresh):
                            fresh.src.rename(_spare(read.archive))
            remove_unused()
        except (OSError, subprocess.CalledProcessError) as error:
            log.warning("A cache cannot be saved. %s", error)

    threading.Thread(target=work).start()


def _save(entry: Entry, used: Workspace) -> None:
    if not entry.archive.exists():
        with atomic_files.temporary(paths.inside("caches")) as temp, temp.open("wb") as file:
            _tar(["--create", "--format=posix", "--numeric-owner", "."], used.src, None, stdout=file)
            os.fsync(file.fileno())
            drop(entry.key, entry.scope)
            temp.rename(entry.archive)
    if not _spare(entry.archive).exists():
        used.src.rename(_spare(entry.archive))


def drop(key: str, scope: str) -> None:
    for archive in _folder().glob(f"{_prefix(key, scope)}*"):
        archive.unlink(missing_ok=True)


def remove_unused() -> None:
    """Those used longest ago go first. The main branch's count as a day younger, or busy branches would oust them."""
    atomic_files.sweep(_folder())
    ages, left = {}, room()
    for archive in _folder().glob("*.tar"):
        with suppress(FileNotFoundError):
            ages[archive] = time.time() - archive.stat().st_mtime
    for archive in sorted(ages, key=lambda each: ages[each] - _DAY * ("-main-" in each.name)):
        size = 2 * int(archive.stem.rpartition("-")[2])
        if size > left or ages[archive] > _UNUSED_SECONDS:
            archive.unlink(missing_ok=True)
        else:
            left -= size
    for spare in paths.scratch().glob("caches/*"):
        if not (_folder() / f"{spare.name}.tar").exists():
            with temp_workspace.workspace() as discarded, suppress(FileNotFoundError):
                spare.rename(discarded.src)  # first, so that no run takes half of it
