"""One release at work: its unpacked files, its health, and how the proxy reaches it."""

import secrets
import tarfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ocxlib import archives, paths
from ocxlib.errors import OcxError
from ocxlib.sandbox.workspace import Workspace

from .proxy_answers import Answer
from .spec import Spec, Unhealthy
from .status import Status

PREFIX = "app-"
_RETRY_SECONDS = 10


def new_folder(prefix: str = PREFIX) -> Path:
    return paths.scratch() / (prefix + secrets.token_hex(12))


class Instance:
    def __init__(self, spec: Spec, status: Status, changed: Callable[[], None]) -> None:
        """It calls `changed` when it goes down by itself."""
        self.spec, self.status, self._changed = spec, status, changed
        status.processes = []
        self.last_used = time.monotonic()
        self._files = Workspace(new_folder())
        self._is_unpacked = self._is_closed = False
        self._failed_at = 0.0
        self._lock = threading.RLock()

    @property
    def is_ready(self) -> bool:
        return self._is_unpacked

    @property
    def is_at_rest(self) -> bool:
        return self.is_ready and not self.status.error

    @property
    def is_busy(self) -> bool:
        """Whether the proxy has a connection to it."""
        return False

    def route(self) -> tuple[str, Path]:
        """Once it is ready: a folder of `routes`, and where a link in that should lead."""
        raise NotImplementedError

    def answer(self, method: str, target: str, visitor: str) -> Answer:
        """Once it is ready. Raises Rejected."""
        raise NotImplementedError

    def ready(self) -> None:
        """Returns once it can take a request. Raises OcxError."""
        self.unpack()

    def unpack(self) -> None:
        with self._lock:
            if self._is_closed:
                raise Unhealthy("It was stopped.")
            if not self._is_unpacked:
                self._unpack()

    def verify(self) -> None:
        """Raises OcxError unless it is healthy now."""
        try:
            self.ready()
            self._check_health()
        except OcxError as error:
            if not self._is_closed:
                self.status.error, self._failed_at = str(error), time.monotonic()
            raise
        self.status.error = ""

    def is_check_due(self) -> bool:
        """Whether `verify` is due, to keep it running or to notice that it is fixed."""
        return time.monotonic() - self._failed_at > _RETRY_SECONDS if self.status.error else not self.is_ready

    def keep_workers(self) -> None:
        """Starts those that are due."""

    def stop_workers(self) -> None:
        """For good. It returns when they have ended."""

    def close(self) -> None:
        self._is_closed = True
        with self._lock:
            self._files.remove()

    def _unpack(self) -> None:
        try:
            self._files.remove()
            self._files.create()
            with archives.verified(self.spec.project, self.spec.archive) as tar:
                self._fill(tar)
            self._files.hand_over()
        except OSError as error:
            raise Unhealthy(f"The release cannot be unpacked: {error.strerror}. Fix that, and try again.") from error
        self._is_unpacked = True

    def _fill(self, tar: tarfile.TarFile) -> None:
        archives.unpack(tar, self._files.src)

    def _check_health(self) -> None:
        """Without a `health` path, any answer to / but a server's error will do."""
        path = self.spec.settings.health
        for host in self.spec.hosts:  # a program may know only one of its names
            try:
                status = self._probe(path or "/", host)
            except Unhealthy as error:
                raise Unhealthy(f"Its health check, GET {path or '/'}, failed. {error}") from error
            if status < (400 if path else 500):
                return
        raise Unhealthy(f"Its health check, GET {path or '/'}, was answered with {status}.")

    def _probe(self, target: str, host: str) -> int:
        """The status of its answer. Raises Unhealthy."""
        raise NotImplementedError
