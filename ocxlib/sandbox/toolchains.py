"""The toolchains of a data folder. Each is installed once, under the hash of its exact packages, and never changed."""

import fcntl
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from ocxlib import atomic_files, paths
from ocxlib.errors import OcxError
from ocxlib.processes import spawn
from ocxlib.protocol.toolchains import Solution

from . import toolchain_setup
from .workspace import TOOLCHAIN, Toolchain

_INSTALL_SECONDS = 1800
_POLL_SECONDS = 0.2
_UNUSED_SECONDS, _DOWNLOAD_SECONDS = 30 * 86400, 7 * 86400


class Stopped(OcxError):
    """Its text is the note of the stop."""


def solved(specs: list[str], stop_note: Callable[[], str] = str) -> bytes:
    """The text of a `Solution`. The same specs get the same one for as long as it is in use."""
    asked = json.dumps([sorted(set(specs)), os.environ.get("OCX_CONDA_MIRROR", "").strip()])
    path = paths.inside("toolchains/solved") / hashlib.sha256(asked.encode()).hexdigest()
    with suppress(FileNotFoundError):
        os.utime(path)
        return path.read_bytes()
    with _turn(path.name, stop_note) as temp:
        if not path.exists():
            _installer(stop_note, "solve", temp / "solution.json", *specs)
            paths.write_privately(path, (temp / "solution.json").read_bytes(), durable=True)
        return path.read_bytes()


def installed(
    solution: bytes, image: str | None = None, stop_note: Callable[[], str] = str, most_mb: int | None = None
) -> Toolchain:
    """`most_mb` bounds what is downloaded."""

    def install(temp: Path) -> dict[str, str]:
        unpack(solution, temp / "files", TOOLCHAIN, most_mb, stop_note)
        return toolchain_setup.finish(temp / "files", image, stop_note)

    return kept(solution, install, stop_note)


def kept(recipe: bytes, make: Callable[[Path], dict[str, str]], stop_note: Callable[[], str]) -> Toolchain:
    """It is not cleaned up while the result is referred to. `make` fills a folder's `files`, and returns variables."""
    folder = paths.inside("toolchains/installed") / hashlib.sha256(recipe).hexdigest()
    while not (toolchain := _held(folder, recipe)):
        with _turn(folder.name, stop_note) as temp:
            if not folder.exists():
                (temp / "variables.json").write_text(json.dumps(make(temp)))
                _check(stop_note)
                _open_up(temp / "files")
                subprocess.run(["sync", "--file-system", str(temp)], check=True)  # or a power cut could empty files
                temp.rename(folder)
        remove_unused()  # a machine with no node has no other occasion
    return toolchain


def _held(folder: Path, solution: bytes) -> Toolchain | None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return None
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    try:
        os.utime(folder)
    except FileNotFoundError:  # it was removed before the lock came
        os.close(descriptor)
        return None
    toolchain = Toolchain(folder / "files", json.loads((folder / "variables.json").read_bytes()), solution)
    weakref.finalize(toolchain, os.close, descriptor)
    return toolchain


def unpack(solution: bytes, files: Path, mount: str, most_mb: int | None, stop_note: Callable[[], str]) -> None:
    try:
        size = sum(each.size for each in Solution.model_validate_json(solution).packages)
    except ValidationError as error:
        raise OcxError("The list of its packages cannot be read. Build it again.") from error
    if most_mb and size > most_mb << 20:
        raise OcxError(f"Its packages are larger than disk_mb ({most_mb}). Ask for fewer, or raise that limit.")
    (listed := files.with_name("solution.json")).write_bytes(solution)
    _installer(stop_note, "install", listed, files, mount)
    _open_up(files)


def _open_up(files: Path) -> None:
    """The containers' account may be another one. It reads everything, and gains nothing by running it."""
    subprocess.run(["chmod", "-R", "u+w,a+rX,go-w,a-s", str(files)], check=True)


def _check(stop_note: Callable[[], str]) -> None:
    if note := stop_note():
        raise Stopped(note)


@contextmanager
def _turn(name: str, stop_note: Callable[[], str]) -> Iterator[Path]:
    """One process at a time works on a name. It gets a temporary folder."""
    while not (lock := paths.Lock.if_free(paths.inside("locks") / f"toolchain-{name[:2]}")):
        _check(stop_note)
        time.sleep(_POLL_SECONDS)
    with lock, atomic_files.temporary(paths.inside("toolchains"), is_folder=True) as temp:
        yield temp


def _installer(stop_note: Callable[[], str], verb: str, *arguments: str | Path) -> None:
    deadline = time.monotonic() + _INSTALL_SECONDS
    _check(stop_note)
    with paths.Lock(paths.inside("locks") / "downloads", shared=True), tempfile.TemporaryFile() as errors:
        os.utime(cache := paths.inside("toolchains/downloads"))
        command = [sys.executable, "-P", "-m", f"{__package__}.toolchain_installer", verb, cache, *arguments]
        with spawn(list(map(str, command)), output=errors, errors=errors) as process:
            try:
                while process.poll() is None:
                    _check(stop_note)
                    if time.monotonic() > deadline:
                        raise OcxError(f"Its packages took over {_INSTALL_SECONDS} s to fetch. Check the network.")
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
            finally:
                process.kill()
        if process.returncode:
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise OcxError(said or f"The installer of its packages ended with {process.returncode}. Try again.")


def remove_unused() -> None:
    def is_older(path: Path, seconds: int) -> bool:
        return time.time() - path.stat().st_mtime > seconds

    def remove(path: Path) -> None:
        atomic_files.remove(path.rename(atomic_files.name_in(top)))

    top = paths.data() / "toolchains"
    atomic_files.sweep(top)
    for path in [*top.glob("solved/[!.]*"), *top.glob("installed/*")]:
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if is_older(path, _UNUSED_SECONDS):
                    remove(path)
            except BlockingIOError:  # a service may run on it for months
                os.utime(path)
            finally:
                os.close(descriptor)
    if lock := paths.Lock.if_free(paths.inside("locks") / "downloads"):
        with lock, suppress(FileNotFoundError):
            if is_older(top / "downloads", _DOWNLOAD_SECONDS):
                remove(top / "downloads")
