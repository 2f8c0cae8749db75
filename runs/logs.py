"""A run's output: a file on the server while it runs, then an artifact in Fossil."""

import io
import os
import time
from pathlib import Path
from typing import BinaryIO

from core.mirror import sealed_files
from core.mirror.models import Project
from ocxlib import paths
from ocxlib.protocol import output
from ocxlib.protocol.schemas import Limits

from .models import Run

_KEPT_SECONDS = 7 * 86400
_KEPT_BYTES = 4 << 30
_PRUNE_SECONDS = 3600
_pruned: dict[str, float] = {}


def _folder(project: str) -> Path:
    return paths.inside("logs") / project


def _path(run: Run) -> Path:
    return _folder(run.project_id) / f"{run.hash}.log"


def append(run: Run, offset: int, data: bytes) -> int:
    """Returns the offset that the node should send next. Sending a part twice does no harm.

    What is far past the run's limit is dropped: only a faulty node would send it.
    """
    path = _path(run)
    size = path.stat().st_size if path.exists() else 0
    limits = run.planned.limits if run.plan else Limits()
    if size >= 2 * limits.output_mb << 20:  # twice, since a masked secret may be longer than it was
        return max(size, offset + len(data))
    if data and offset <= size:
        path.parent.mkdir(exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)
        return max(size, offset + len(data))
    return size


def so_far(run: Run) -> bytes | None:
    """What a lost run had printed, as a log."""
    if not _path(run).exists():
        return None
    with _path(run).open("rb") as file:
        return output.clip(file)


def shortened(run: Run, log: bytes) -> bytes:
    """The short log of a run that OCX asked for. The server keeps the rest for a time."""
    if output.TRIGGERED_LOG_BYTES < len(log) <= output.LOG_BYTES:
        append(run, 0, log)
    return output.clip(io.BytesIO(log), output.TRIGGERED_LOG_BYTES)


def open_log(run: Run) -> BinaryIO:
    """The whole output while the server has it, and else the two ends that Fossil keeps."""
    path, name = _path(run), (run.ended or {}).get("log")
    log = sealed_files.read(run.project, name) if name else b""
    if path.exists() and (not name or path.stat().st_size > min(len(log), output.LOG_BYTES)):
        return path.open("rb")
    return io.BytesIO(log)


def prune(project: Project) -> None:
    now = time.time()
    if now - _pruned.get(project.name, 0) > _PRUNE_SECONDS:
        _pruned[project.name] = now
        paths.prune(_folder(project.name).glob("*.log"), _KEPT_SECONDS, _KEPT_BYTES)
