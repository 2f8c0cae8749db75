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
_STRIKES = 3
_FOR_EVER = 10**9
_PACE = 20


class _Life:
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
        self._life: _Life | None = None
        self._closed = False
        self._fault = ""
        self._failed_starts = self._strikes = 0
        self._due = 0.0
        """When to check its health or, while it is down, when it may start again."""

    @property
    def _is_up(self) -> bool:
        life = self._life
        return bool(life and life.healthy and not life.stop and not life.over.is_set())

    def ready(self) -> None:
        if self._is_up:
            return
        with self._turn:
            if self._is_up:
                return
            if self._failed_starts and time.monotonic() < self._due:
                raise Unhealthy(self._fault)
            super().ready()
            try:
                self._start()
            except Unhealthy as error:
                self._fault, self._due = str(error), time.monotonic() + min(2**self._failed_starts, 30)
                self._failed_starts += 1
                raise
            self._failed_starts = self._strikes = 0
            self._due = time.monotonic() + _CHECK_EVERY

    def needs_care(self) -> bool:
        return time.monotonic() >= self._due or not (self._is_up or self._failed_starts)

    def prove(self) -> None:
        try:
            super().prove()
            self._strikes = 0
        except Unhealthy as error:
            if self._is_up and self._life:
                self.journal.note(str(error))
                self._strikes += 1
                if self._strikes >= _STRIKES:
                    self._life.stop = f"It failed {_STRIKES} health checks in a row, and is restarted."
            raise
        finally:
            if self._is_up:
                self._due = time.monotonic() + (1 if self._strikes else _CHECK_EVERY)

    def close(self) -> None:
        self._closed = True
        with self._turn:
            if self._life:
                self._life.end("It was stopped.")
            super().close()

    def _start(self) -> None:
        if self._life:
            self._life.end("")
        life = self._life = _Life()
        self.journal.note("Starting.")
        threading.Thread(target=self._live, args=(life,), daemon=True).start()
        seconds, fault = self.spec.settings.health_seconds, "Its container did not start."
        began = time.monotonic()
        while not life.over.wait(min(0.01 + (time.monotonic() - began) / 20, 0.5)):
            if self._closed or time.monotonic() > began + seconds:
                fault = f"The service was not healthy within {seconds} s. {fault}"
                life.end(fault)
                raise Unhealthy(fault)
            life.dialer = life.dialer or (life.container.dialer() if life.container else None)
            if life.dialer:
                try:
                    self._check_health()
                except Unhealthy as error:
                    fault = str(error)
                else:
                    life.healthy = True
                    return
        life.end("")
        raise Unhealthy(f"The service ended before it was healthy. {life.cause}")

    def _live(self, life: _Life) -> None:
        try:
            with self._container({"PORT": str(PORT)}, self._limits) as life.container:
                exit = life.container.run(io.BytesIO(), self.journal, lambda: life.stop, pace=_PACE)
            life.code, life.cause = exit.code, exit.stop or exit.cause(self._limits)
        except OcxError as error:
            life.cause = str(error)
        finally:
            self.journal.note(life.cause)
            if life.healthy and not self._closed:
                self.journal.last_death = datetime.now(UTC), life.cause
            life.over.set()

    def respond(self, request: WSGIEnvironment) -> Response:
        dialer = self._life and self._life.dialer
        body, size = spooled_body(request)
        with ExitStack() as holds, body:
            connection = holds.enter_context(closing(http.client.HTTPConnection("localhost", blocksize=1 << 16)))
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
                answer = holds.enter_context(connection.getresponse())
            except TimeoutError as error:
                raise Rejected(HTTPStatus.GATEWAY_TIMEOUT, "The service did not answer in time.") from error
            except (OSError, ValueError, http.client.HTTPException) as error:
                said = self.journal.mask.hide_in(str(error))[:200]
                cause = f"The service gave no answer ({said}). It must serve HTTP on $PORT."
                raise Rejected(HTTPStatus.BAD_GATEWAY, cause) from error
            headers = [(name, " ".join(value.splitlines())) for name, value in answer.getheaders()]
            return Response(answer.status, headers, _streamed(answer), holds.pop_all())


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
