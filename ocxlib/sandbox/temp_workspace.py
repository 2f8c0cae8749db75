"""Workspaces that no spool entry names, such as a trial's. A sweep cleans up those whose process was killed."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ocxlib import atomic_files, paths

from .container import clean_up
from .workspace import Workspace

_PREFIX = "passing"


@contextmanager
def workspace(volumes: dict[str, Path] | None = None) -> Iterator[Workspace]:
    """It is named after a temporary file, which is there for as long as its process is."""
    with atomic_files.temporary(paths.scratch()) as marker:
        _remove_orphans()
        made = Workspace(marker.with_name(_PREFIX + marker.name), volumes=volumes)
        try:
            made.create()
            yield made
        finally:
            clean_up(made)


def sweep() -> None:
    atomic_files.sweep(paths.scratch())
    _remove_orphans()


def _remove_orphans() -> None:
    scratch = paths.scratch()
    for root in scratch.glob(f"{_PREFIX}.*"):
        if root.is_dir() and not (scratch / root.name.removeprefix(_PREFIX)).exists():
            with suppress(OSError, subprocess.CalledProcessError):  # another process is removing it too
                clean_up(Workspace(root))
