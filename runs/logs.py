"""A run's output: a file on the server while it runs, then an artifact in Fossil."""

import io
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from core.mirror import sealed_files
from core.mirror.models import Project
from ocxlib import disks, events, paths
from ocxlib.errors import OcxError
from ocxlib.fossil.cards import name_of
from ocxlib.protocol import output
from ocxlib.protocol.messages import Ended
from ocxlib.protocol.schemas import Limits

from . import log_times
from .models import Run

_KEPT_SECONDS = 7 * 86400
_KEPT_BYTES = 4 << 30
_PRUNE_SECONDS = 3600
_CUT = ".cut"
"""Marks a log whose end the server lacks."""
_pruned: dict[str, float] = {}


def _folder(project: str) -> Path:
    return paths.inside("logs") / project


def _path(run: Run) -> Path:
    return _folder(run.project_id) / f"{run.hash}.log"


def append(run: Run, offset: int, data: bytes) -> int:
    """Returns the offset that the node should send next. Sending a part twice does no harm.

    What is far past the run's limit is dropped: only a faulty node would send it. So is the rest of a long log while
    the disk is low, because the room is needed for `ended`, which brings the log's two ends.
    """
    path = _path(run)
    size, written_at = (status.st_size, status.st_mtime) if (status := path.exists() and path.stat()) else (0, 0)
    limits = run.planned.limits if run.plan else Limits()
    if size >= 2 * limits.output_mb << 20:  # twice, since a masked secret may be longer than it was
        return max(size, offset + len(data))
    if size > output.LOG_BYTES and offset + len(data) > size and disks.is_low(path, len(data)):
        path.with_suffix(_CUT).touch()
        return offset + len(data)
    if data and offset <= size:
        path.parent.mkdir(exist_ok=True)
        if size > output.LOG_BYTES:
            path.with_suffix(_CUT).unlink(missing_ok=True)
        if offset + len(data) > size and int(written_at) != int(now := time.time()):
            log_times.mark(path, size, int(now))
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)
        events.publish(events.run_log_topic(run.hash))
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


def with_times(run: Run, ended: Ended, log: bytes | None) -> tuple[Ended, list[bytes]]:
    """The report and the file that say when the log's lines came. A run of under a second needs none."""
    is_brief = ended.seconds < 1 if ended.seconds is not None else not _path(run).exists()
    files = [run.pack(log_times.for_fossil(_path(run), len(log), int(time.time())))] if log and not is_brief else []
    return ended.model_copy(update={"times": name_of(files[0]) if files else None}), files


def topics(run: Run) -> set[str]:
    """The last of a log comes with its `ended`."""
    return {events.run_log_topic(run.hash), events.thread_topic(run.thread)}


def open_log(run: Run) -> BinaryIO:
    """The whole output while the server has it, and else the two ends that Fossil keeps."""
    events.depends_on(*topics(run))
    path, name = _path(run), (run.ended or {}).get("log")
    log = sealed_files.read(run.project, name) if name else b""
    is_longer = path.exists() and path.stat().st_size > min(len(log), output.LOG_BYTES)
    if (path.exists() and not name) or (is_longer and not path.with_suffix(_CUT).exists()):
        return path.open("rb")
    return io.BytesIO(log)


def times_of(run: Run, log: BinaryIO) -> log_times.Times:
    """Takes what `open_log` gave."""
    ended = run.ended or {}
    if not isinstance(log, io.BytesIO):
        return log_times.beside(_path(run))
    if "times" in ended:
        with suppress(OcxError):  # it may have been shunned
            return log_times.from_fossil(sealed_files.read(run.project, ended["times"]))
    if run.ended_at and ended.get("seconds", 1) < 1:
        return log_times.Times([0], [int(run.ended_at.timestamp())])
    return log_times.Times([], [])


def prune(project: Project) -> None:
    now = time.time()
    if now - _pruned.get(project.name, 0) > _PRUNE_SECONDS:
        _pruned[project.name] = now
        paths.prune(_folder(project.name).glob("*"), _KEPT_SECONDS, _KEPT_BYTES)
