"""What the kinds of app share: a verified tree, a health check, and for most of them a container."""

import io
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import unquote
from wsgiref.types import WSGIEnvironment

from ocxlib import archives, paths, site
from ocxlib.errors import OcxError
from ocxlib.protocol.schemas import Limits
from ocxlib.sandbox import probe
from ocxlib.sandbox.container import Container, clean_up
from ocxlib.sandbox.workspace import Workspace

from .http import Rejected, Response
from .journal import Journal
from .spec import Spec, Unhealthy

PREFIX = "app-"
DATA = "/data"
_RETRY_SECONDS = 10


def _new_workspace_name() -> str:
    return PREFIX + secrets.token_hex(12)


class Instance:
    def __init__(self, spec: Spec, journal: Journal) -> None:
        self.spec, self.journal = spec, journal
        self.users = 0
        self.last_used = time.monotonic()
        self._files = Workspace(paths.scratch() / _new_workspace_name())
        self._unpacked = False
        self._failed_at = 0.0
        self._secrets: dict[str, str] = {}
        self._lock = threading.RLock()

    def respond(self, request: WSGIEnvironment) -> Response:
        raise NotImplementedError

    def ready(self) -> None:
        """Returns once it can take a request. Raises OcxError."""
        if not self._unpacked:
            with self._lock:
                if not self._unpacked:
                    self._unpack()

    def verify(self) -> None:
        """Raises OcxError unless it is healthy now."""
        try:
            self.ready()
            self._check_health()
        except OcxError as error:
            self.journal.error, self._failed_at = str(error), time.monotonic()
            raise
        self.journal.error = ""

    def is_check_due(self) -> bool:
        """Whether `verify` is due, to keep it running or to notice that it is fixed."""
        return bool(self.journal.error) and time.monotonic() - self._failed_at > _RETRY_SECONDS

    def close(self) -> None:
        with self._lock:
            self._files.remove()

    def _unpack(self) -> None:
        self._secrets = self.spec.secrets()
        self.journal.hide(self._secrets.values())
        if self.spec.settings.image:
            probe.engine().image(self.spec.settings.image)  # a pull must not count against health_seconds
        try:
            self._files.remove()
            self._files.create()
            self._fill()
            self._files.hand_over()
        except OSError as error:
            raise Unhealthy(f"The release cannot be unpacked: {error.strerror}. Fix that, and try again.") from error
        self._unpacked = True

    def _fill(self) -> None:
        with archives.verified(self.spec.project, self.spec.archive) as tar:
            archives.unpack(tar, self._files.src)

    @property
    def _data(self) -> Path:
        return self.spec.data

    def _check_health(self) -> None:
        """Without a `health` path, any answer to / but a server's error will do."""
        path = self.spec.settings.health
        route, _, query = (path or "/").partition("?")
        request = {"REQUEST_METHOD": "GET", "RAW_URI": path or "/", "PATH_INFO": unquote(route, "latin-1")}
        request |= {"QUERY_STRING": query, "HTTP_HOST": "localhost", "REMOTE_ADDR": "127.0.0.1"}
        try:
            with closing(self.respond(request | {"wsgi.input": io.BytesIO(), "ocx.health": True})) as response:
                status = response.status
        except Rejected as rejected:
            raise Unhealthy(f"Its health check, GET {path or '/'}, failed. {rejected}") from rejected
        if status >= (400 if path else 500):
            raise Unhealthy(f"Its health check, GET {path or '/'}, was answered with {status}.")

    @contextmanager
    def _container(self, env: dict[str, str], limits: Limits, *, is_logged: bool = True) -> Iterator[Container]:
        spec = self.spec
        self._data.mkdir(exist_ok=True)
        own = {"OCX_PROJECT": spec.project, "OCX_APP": spec.app, "OCX_RELEASE": spec.release}
        own |= {"OCX_CHECKIN": spec.checkin, "OCX_APP_DATA": DATA, "OCX_PREVIEW": "1" * spec.preview}
        env = spec.settings.env | self._secrets | own | env
        workspace = Workspace(
            paths.scratch() / _new_workspace_name(), release=self._files.src, volumes={DATA: self._data}
        )
        try:
            workspace.create()
            sandbox = probe.sandbox_for(spec.settings.image)
            command, hidden = spec.settings.command or [], site.private_paths()
            yield Container(workspace, command, env, limits, hidden, sandbox, is_logged=is_logged)
        except OSError as error:
            raise Unhealthy(f"Its container cannot be made: {error.strerror}. Run `ocx doctor`.") from error
        finally:
            clean_up(workspace)
