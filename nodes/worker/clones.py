"""A node's own clones of the projects."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

import psutil

from nodes.wire import Source
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.fossil import administration, program
from ocxlib.fossil.repository import Repository

from .client import Unreachable

_IDLE_SECONDS: float = 60
# A pull that failed still exits with 0. Not every warning is a failure: a clock that is wrong gets one too.
_FAILURE = re.compile(
    rb"(Error: |server says: [45]|server replies with HTML|server did not reply|response truncated)[^\r\n]*"
    rb"|received: 0 +(remote|ip):"
)
_PASSING = re.compile(rb"server says: 5|server did not reply|response truncated|received: 0|cannot connect")
_DAMAGE = re.compile(r"^`fossil pull` failed: .*(SQLITE_CORRUPT|SQLITE_NOTADB|malformed|not a valid repository)")


class Stalled(Unreachable):
    """The connection stayed open, and nothing came."""


class Clone:
    def __init__(self, folder: Path, source: Source, token: str = "") -> None:
        self._source, self._token = source, token
        self.path = folder / f"{source.code}.fossil"
        self.checkouts = folder / f"{source.code}.stock"
        self._mark = folder / f"{source.code}.made"

    def update(self) -> None:
        """Clones, or pulls."""
        with paths.Lock(self.path.with_suffix(".lock")):
            try:
                if self.path.exists():
                    self._sync("pull", "-R", self.path)
                    return
            except OcxError as error:
                if not _DAMAGE.search(str(error)):
                    raise
                self._delete()
            temp = self.path.with_suffix(".draft")
            for leftover in temp.parent.glob(f"{temp.name}*"):
                leftover.unlink()
            self._sync("clone", temp, "--admin-user", "ocx", "--no-open")
            with Repository(temp) as repository:
                if repository.project_code != self._source.code:
                    raise OcxError(f"{self._source.url} serves another project. Correct --fossil-url.")
                administration.turn_on_wal(repository)  # or one slot's checkout would stall another's pull
            self._mark.touch()
            temp.rename(self.path)

    def made_at(self) -> int:
        """It tells one clone from the next. The file's own time changes with each pull, and its inode is used again."""
        return self._mark.stat().st_mtime_ns if self._mark.exists() else 0

    def discard(self, made_at: int) -> None:
        """It is only a copy, so one that is damaged is made again. Another slot may have done that meanwhile."""
        with paths.Lock(self.path.with_suffix(".lock")):
            if self.made_at() == made_at:
                self._delete()

    def _delete(self) -> None:
        for end in ("", "-wal", "-shm"):
            Path(f"{self.path}{end}").unlink(missing_ok=True)

    def _sync(self, verb: str, *arguments: str | Path) -> None:
        source, parts = self._source, urlsplit(self._source.url)
        url = parts._replace(netloc=f"{quote(source.login)}:{source.password}@{parts.netloc}").geturl()
        # `--args -` keeps the password and the token off the command line.
        hidden = [f"{url}/", *(["--httpauth", f"node:{self._token}"] if self._token else [])]
        stdin = "".join(f"{word}\n" for word in hidden).encode()
        words, stalled = (verb, "--args", "-", *arguments, "--once"), threading.Event()
        try:
            output = program.transfer(
                *words, home=self.path.parent, stdin=stdin, watching=partial(_ending_if_idle, stalled)
            )
        except OcxError as error:
            if stalled.is_set():
                raise Stalled(f"`fossil {verb}` from {source.url} got nothing for {_IDLE_SECONDS:g} s") from error
            if _PASSING.search(str(error).encode()):  # unlike a pull, a clone that fails exits with 1
                raise Unreachable(str(error)) from error
            raise
        if failure := _FAILURE.search(output):
            message = "no answer" if failure[0].startswith(b"received") else failure[0].decode(errors="replace")
            kind = Unreachable if _PASSING.search(failure[0]) else OcxError
            raise kind(f"`fossil {verb}` from {source.url} failed: {message}")


@contextmanager
def _ending_if_idle(stalled: threading.Event, pid: int) -> Iterator[None]:
    """Fossil waits for a silent server without end. A process that is never woken has received nothing."""
    over = threading.Event()

    def watch() -> None:
        with suppress(psutil.Error):
            process, last = psutil.Process(pid), None
            while not over.wait(_IDLE_SECONDS):
                if last == (last := (process.num_ctx_switches(), process.cpu_times())):
                    stalled.set()
                    process.kill()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
