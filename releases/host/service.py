"""An app that is one long-running HTTP program."""

import http.client
import io
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from http import HTTPStatus
from wsgiref.types import WSGIEnvironment
from wsgiref.util import is_hop_by_hop

from ocxlib.errors import OcxError
from ocxlib.sandbox.container import Container
from ocxlib.sandbox.dialer import Dialer

from .http import Rejected, Response, chunks, spooled_body, target_of
from .instance import Instance
from .journal import Journal
from .spec import Spec, Unhealthy

PORT = 8000
_ANSWER_SECONDS = 120
_HEALTH_SECONDS = 5
_CHECK_EVERY = 10
_MOST_FAILED_CHECKS = 3
_FOR_EVER = 10**9
_PACE = 20


class _Launch:
    """One container, from its launch to its end."""

    def __init__(self) -> None:
        self.container: Container | None = None
        self.dialer: Dialer | None = None
        self.healthy = False
        self.code: int | None = None
        self.stop = self.cause = ""
        self.over = threading.Event()

    def end(self, why: str) -> None:
        self.stop = self.stop or why
        self.over.wait()
        if self.dialer:
            self.dialer.close()


class _Answer(http.client.HTTPResponse):
    def _read_status(self) -> tuple[str, int, str]:
        """http.client skips an interim answer only if it is a 100."""
        version, status, reason = super()._read_status()  # type: ignore[misc]
        return version, 100 if status in (102, 103) else status, reason


class Service(Instance):
    def __init__(self, spec: Spec, journal: Journal) -> None:
        super().__init__(spec, journal)
        self._limits = spec.settings.limits.model_copy(update={"seconds": _FOR_EVER, "output_mb": _FOR_EVER})
        self._launch: _Launch | None = None
        self._closed = False
        self._start_error = ""
        self._failed_starts = self._failed_checks = 0
        self._due = 0.0
        """When to check its health or, while it is down, when it may start again."""

    @property
    def _is_up(self) -> bool:
        launch = self._launch
        return bool(launch and launch.healthy and not launch.stop and not launch.over.is_set())

    def ready(self) -> None:
        if self._is_up:
            return
        with self._lock:
            if self._is_up:
                return
            if self._failed_starts and time.monotonic() < self._due:
                raise Unhealthy(self._start_error)
            super().ready()
            try:
                self._start()
            except Unhealthy as error:
                self._start_error, self._due = str(error), time.monotonic() + min(2**self._failed_starts, 30)
                self._failed_starts += 1
                raise
            self._failed_starts = self._failed_checks = 0
            self._due = time.monotonic() + _CHECK_EVERY

    def is_check_due(self) -> bool:
        return time.monotonic() >= self._due or not (self._is_up or self._failed_starts)

    def verify(self) -> None:
        try:
            super().verify()
            self._failed_checks = 0
        except Unhealthy as error:
            if self._is_up and self._launch:
                self.journal.note(str(error))
                self._failed_checks += 1
                if self._failed_checks >= _MOST_FAILED_CHECKS:
                    self._launch.stop = f"It failed {_MOST_FAILED_CHECKS} health checks in a row, and is restarted."
            raise
        finally:
            if self._is_up:
                self._due = time.monotonic() + (1 if self._failed_checks else _CHECK_EVERY)

    def close(self) -> None:
        self._closed = True
        with self._lock:
            if self._launch:
                self._launch.end("It was stopped.")
            super().close()

    def _start(self) -> None:
        if self._launch:
            self._launch.end("")
        launch = self._launch = _Launch()
        self.journal.note("Starting.")
        threading.Thread(target=self._run, args=(launch,), daemon=True).start()
        seconds, cause = self.spec.settings.health_seconds, "Its container did not start."
        began = time.monotonic()
        while not launch.over.wait(min(0.01 + (time.monotonic() - began) / 20, 0.5)):
            if self._closed or time.monotonic() > began + seconds:
                cause = f"The service was not healthy within {seconds} s. {cause}"
                launch.end(cause)
                raise Unhealthy(cause)
            launch.dialer = launch.dialer or (launch.container.dialer() if launch.container else None)
            if launch.dialer:
                try:
                    self._check_health()
                except Unhealthy as error:
                    cause = str(error)
                else:
                    launch.healthy = True
                    return
        launch.end("")
        raise Unhealthy(f"The service ended before it was healthy. {launch.cause}")

    def _run(self, launch: _Launch) -> None:
        try:
            with self._container({"PORT": str(PORT)}, self._limits) as launch.container:
                exit = launch.container.run(io.BytesIO(), self.journal, lambda: launch.stop, pace=_PACE)
            launch.code, launch.cause = exit.code, exit.stop or exit.cause(self._limits)
        except OcxError as error:
            launch.cause = str(error)
        finally:
            self.journal.note(launch.cause)
            if launch.healthy and not self._closed:
                self.journal.last_death = datetime.now(UTC), launch.cause
            launch.over.set()

    def respond(self, request: WSGIEnvironment) -> Response:
        dialer = self._launch and self._launch.dialer
        body, size = spooled_body(request)
        with ExitStack() as resources, body:
            connection = resources.enter_context(closing(http.client.HTTPConnection("localhost", blocksize=1 << 16)))
            connection.response_class = _Answer
            try:
                if not dialer:
                    raise ConnectionRefusedError("it is starting")
                connection.sock = dialer.connect(PORT, _HEALTH_SECONDS if "ocx.health" in request else _ANSWER_SECONDS)
                connection.putrequest(request["REQUEST_METHOD"], target_of(request), True, True)
                for name, value in _headers(request, size).items():
                    connection.putheader(name, value)
                with suppress(BrokenPipeError, ConnectionResetError):  # it may answer without reading the body
                    connection.endheaders(body if size else None)
                answer = resources.enter_context(connection.getresponse())
            except TimeoutError as error:
                raise Rejected(HTTPStatus.GATEWAY_TIMEOUT, "The service did not answer in time.") from error
            except (OSError, ValueError, http.client.HTTPException) as error:
                said = self.journal.mask.hide_in(str(error))[:200]
                cause = f"The service gave no answer ({said}). It must serve HTTP on $PORT."
                raise Rejected(HTTPStatus.BAD_GATEWAY, cause) from error
            headers = [(name, " ".join(value.splitlines())) for name, value in answer.getheaders()]
            return Response(answer.status, headers, _streamed(answer), resources.pop_all())


def _streamed(answer: http.client.HTTPResponse) -> Iterator[bytes]:
    """Raises if the service breaks off, so that the client sees a broken answer and not a short one."""
    yield from chunks(answer.read1)
    if answer.length:
        raise ConnectionResetError


def _headers(request: WSGIEnvironment, size: int) -> dict[str, str]:
    given = {name[5:].replace("_", "-").title(): request[name] for name in request if name.startswith("HTTP_")}
    headers = {name: value for name, value in given.items() if not is_hop_by_hop(name) and name != "Expect"}
    if request.get("CONTENT_TYPE"):
        headers["Content-Type"] = request["CONTENT_TYPE"]
    if size or request.get("CONTENT_LENGTH"):
        headers["Content-Length"] = str(size)
    headers.setdefault("X-Forwarded-For", request["REMOTE_ADDR"])
    scheme = request.get("wsgi.url_scheme", "http")
    return headers | {"X-Forwarded-Host": request["HTTP_HOST"], "X-Forwarded-Proto": scheme, "Connection": "close"}
