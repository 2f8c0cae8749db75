"""Run an admin's command in a container of a release, from their own process and with their terminal's streams.

So it also works while the app host is down, or the app is.
"""

import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ocxlib import archives, paths
from ocxlib.errors import OcxError
from ocxlib.sandbox.container import clean_up
from ocxlib.sandbox.workspace import Workspace

from .containers import FOR_EVER, Containers
from .instance import new_folder
from .spec import Spec

_PREFIX = "exec-"


class _Input:
    def read(self, size: int, /) -> bytes | None:
        return os.read(sys.stdin.fileno(), size) if select.select([sys.stdin], [], [], 0)[0] else None


class _Output:
    def __init__(self, stream: TextIO, broken: Callable[[], None]) -> None:
        self._stream, self._broken = stream, broken

    def write(self, chunk: bytes, /) -> None:
        try:
            self._stream.buffer.write(chunk)
            self._stream.flush()
        except BrokenPipeError:
            self._broken()


def _lock_of(project: str, app: str) -> Path:
    return paths.inside("locks") / f"{project}.{app}.data"


def keeping_out(project: str, app: str) -> paths.Lock:
    """For replacing or deleting the app's data. What a command wrote meanwhile would be lost."""
    if not (lock := paths.Lock.if_free(_lock_of(project, app))):
        raise OcxError("An `ocx app exec` is using its data. Ask again once that has ended.")
    return lock


@contextmanager
def prepared(spec: Spec, on_blocked: Callable[[str], object]) -> Iterator[Containers]:
    lock = paths.inside("locks") / "exec"
    if alone := paths.Lock.if_free(lock):
        with alone:
            for root in paths.scratch().glob(f"{_PREFIX}*"):  # of one that was killed
                clean_up(Workspace(root))
    files = Workspace(new_folder(_PREFIX))
    with paths.Lock(lock, shared=True), paths.Lock(_lock_of(*spec.app_key), shared=True):
        try:
            files.create()
            with archives.verified(spec.project, spec.archive) as tar:
                archives.unpack(tar, files.src)
            files.hand_over()
            containers = Containers(spec, files.src, on_blocked, _PREFIX)
            containers.add_toolchain()
            yield containers
        finally:
            files.remove()


def run(containers: Containers, command: list[str]) -> tuple[int, str]:
    """Its exit code, and why it ended if that was not its own doing."""
    notes: list[str] = []
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, lambda *_: notes.append("It was interrupted."))
    # With no limit on disk, because this is how an admin makes room in an app that is over it.
    # Nor on CPUs, because a terminal's cgroup is not OCX's to divide.
    limits = containers.endless.model_copy(update={"disk_mb": FOR_EVER, "cpus": None})
    output, errors = (
        _Output(each, lambda: notes.append("Its output was closed.")) for each in (sys.stdout, sys.stderr)
    )
    with containers.make(command, {}, limits, is_logged=False) as container:
        exit = container.run(_Input(), output, lambda: "".join(notes[:1]), errors=errors)
    cause = exit.stop or (exit.cause(limits) if exit.limit or exit.code is None else "")
    return exit.code or int(bool(cause)), cause
