"""What an app's programs print: one log for whatever is served, and one for each preview.

A line is `TIME RELEASE PROCESS | TEXT`.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from itertools import takewhile
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import IO

from ocxlib import events
from ocxlib.sandbox.container import Sink
from ocxlib.sandbox.masking import Mask, MaskedSink

from .spec import Spec, folder_of

FILE_BYTES, OLD_FILES = 5 << 20, 4
SERVED = "served"
_LINE_BYTES = 64 << 10
_guard = threading.Lock()
"""Two releases write to the served log during a switch, and either may rotate it."""


def files_of(project: str, app: str, name: str) -> list[Path]:
    """The newest first. `name` is a preview's release, or SERVED."""
    first = folder_of(project, app, "logs") / f"{name}.log"
    return [first, *(Path(f"{first}.{number}") for number in range(1, OLD_FILES + 1))]


def _files(spec: Spec) -> list[Path]:
    return files_of(*spec.app_key, spec.release if spec.preview else SERVED)


def note(spec: Spec, text: str) -> None:
    _append(spec, "ocx", text.encode(errors="replace").split(b"\n"))


class _File(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk, each of an app's lines would put a stack trace into the server's output."""


def _append(spec: Spec, process: str, lines: list[bytes]) -> None:
    start = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {spec.release[:10]} {process} | "
    # Latin-1 keeps each byte as it is.
    text = "\n".join(start + line.decode("latin-1") for line in lines)
    with _guard, suppress(OSError):  # a full disk must not stop an app
        path = _files(spec)[0]
        with closing(_File(path, "a", FILE_BYTES, OLD_FILES, "latin-1")) as file:
            file.emit(logging.makeLogRecord({"msg": text}))
    events.publish(events.app_log_topic(*spec.app_key))


class _Lines:
    def __init__(self, spec: Spec, process: str) -> None:
        self._spec, self._process, self._held = spec, process, b""

    def write(self, chunk: bytes) -> None:
        *lines, self._held = (self._held + chunk).split(b"\n")
        if lines:
            _append(self._spec, self._process, [line.removesuffix(b"\r") for line in lines])
        if len(self._held) > _LINE_BYTES:
            self.close()

    def close(self) -> None:
        if self._held:
            self.write(b"\n")


class _Paced:
    """Holds a program that prints without pause to a tenth of this process's time, which all apps share."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def write(self, chunk: bytes) -> None:
        began = time.thread_time()
        self._sink.write(chunk)
        time.sleep(9 * (time.thread_time() - began))


@contextmanager
def output(spec: Spec, process: str, mask: Mask) -> Iterator[Sink]:
    """For one program. Its lines never mix with another's."""
    with closing(_Lines(spec, process)) as lines, closing(MaskedSink(mask, lines)) as masked:
        yield _Paced(masked)


def tail(spec: Spec, size: int) -> tuple[bytes, bool]:
    """The release's last lines, and whether there are earlier ones."""
    mark, found, room = f"Z {spec.release[:10]} ".encode(), list[bytes](), size
    for path in _files(spec):
        with suppress(FileNotFoundError):
            for line in reversed(path.read_bytes().split(b"\n")):
                if line.startswith(mark, 19):
                    if room < 0:
                        return b"".join(reversed(found)), True
                    found.append(line.replace(mark, b"Z ", 1) + b"\n")
                    room -= len(line)
    return b"".join(reversed(found)), False


class Reader:
    """Reads a log's lines in order, each once, however it is rotated meanwhile."""

    def __init__(self, project: str, app: str, name: str) -> None:
        self._files = files_of(project, app, name)
        self._read: dict[tuple[int, bytes], int] = {}
        """How far, for each file. A new one may get the number of one that was removed, but not its first line."""

    def kept(self) -> Iterator[bytes]:
        """Those that were not read before."""
        with ExitStack() as opened:
            files: dict[tuple[int, bytes], IO[bytes]] = {}
            for path in self._files:  # the newest first, so that a rotation shows a file twice, and hides none
                with suppress(FileNotFoundError):
                    file = opened.enter_context(path.open("rb"))
                    files[os.fstat(file.fileno()).st_ino, file.readline()] = file
            self._read = {key: self._read.get(key, 0) for key in files if key[1].endswith(b"\n")}
            for key in reversed(self._read):
                files[key].seek(self._read[key])
                for line in takewhile(lambda line: line.endswith(b"\n"), files[key]):
                    self._read[key] += len(line)
                    yield line

    def new(self) -> Iterator[bytes]:
        while True:
            yield from self.kept()
            time.sleep(0.2)
