"""An app that is one long-running HTTP program."""

import http.client
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime

from ocxlib import addresses
from ocxlib.errors import OcxError

from . import logs, proxy_answers, sockets
from .chunked import Measurer
from .containers import PORT
from .process import STOPPED, Process
from .program import Program
from .relay import Relay
from .spec import Spec, Unhealthy
from .status import Status

WEB = "web"
_HEALTH_SECONDS = 5
_CHECK_EVERY = 9
"""The app host looks every five seconds, so that makes ten."""
_MOST_FAILED_CHECKS = 3


class _Response(http.client.HTTPResponse):
    def _read_status(self) -> tuple[str, int, str]:
        """http.client skips an interim answer only if it is a 100."""
        version, status, reason = super()._read_status()  # type: ignore[misc]
        return version, 100 if status in (102, 103) else status, reason


class Service(Program):
    _relay: Relay
    _measurer: Measurer

    def __init__(self, spec: Spec, status: Status, changed: Callable[[], None]) -> None:
        super().__init__(spec, status, changed)
        self._web: Process | None = None
        self._is_up = self._is_stopped = False
        self._start_error = ""
        self._failed_starts = self._failed_checks = 0
        self._due = 0.0
        """When to check its health or, while it is down, when it may start again."""

    @property
    def is_ready(self) -> bool:
        return bool(self._is_up and self._web and not self._web.stop_note and not self._web.over.is_set())

    @property
    def is_busy(self) -> bool:
        return self._is_unpacked and bool(self._relay.connections or self._measurer.bodies.requests)

    def ready(self) -> None:
        with self._lock:
            if self.is_ready:
                return
            if self._failed_starts and time.monotonic() < self._due:
                raise Unhealthy(self._start_error)
            try:
                super().ready()
                self._start()
            except OcxError as error:
                self._start_error, self._due = str(error), time.monotonic() + min(2**self._failed_starts, 30)
                self._failed_starts += 1
                raise
            self._failed_starts = self._failed_checks = 0
            self._due = time.monotonic() + _CHECK_EVERY

    def is_check_due(self) -> bool:
        return time.monotonic() >= self._due or (self._is_unpacked and not (self.is_ready or self._failed_starts))

    def verify(self) -> None:
        try:
            super().verify()
            self._failed_checks = 0
        except Unhealthy as error:
            if self.is_ready and self._web:
                logs.note(self.spec, str(error))
                self._failed_checks += 1
                if self._failed_checks >= _MOST_FAILED_CHECKS:
                    self._web.stop(f"It failed {_MOST_FAILED_CHECKS} health checks in a row, and is restarted.")
            raise
        finally:
            if self.is_ready:
                self._due = time.monotonic() + (1 if self._failed_checks else _CHECK_EVERY)

    def drop_connections(self) -> None:
        if self._is_unpacked:
            sockets.loop().call_soon_threadsafe(self._relay.drop_connections)

    def stop_serving(self) -> None:
        was_stopped, self._is_stopped = self._is_stopped, True
        with self._lock:
            self._end(STOPPED)
            if self._is_unpacked and not was_stopped:
                self._measurer.close()
                self._relay.close()

    def _listen(self) -> None:
        self._relay, self._measurer = Relay(self._socket, PORT), Measurer(self._socket)

    def _end(self, why: str) -> None:
        if self._web:
            self._web.end(why)
            if dialer := self._relay.dialer:
                self._relay.dialer = None
                dialer.close()

    def _start(self) -> None:
        if self._is_stopped:
            raise Unhealthy(STOPPED)
        self._end("")
        self._is_up, command = False, self.spec.settings.command or []
        web = self._web = Process(
            self.containers, WEB, command, self.containers.endless, {"PORT": str(PORT)}, self._ended
        )
        seconds, cause = self.spec.settings.health_seconds, "Its container did not start."
        while not web.over.wait(min(0.01 + (time.monotonic() - web.began) / 20, 0.5)):
            if self._is_stopped or time.monotonic() > web.began + seconds:
                cause = STOPPED if self._is_stopped else f"The service was not healthy within {seconds} s. {cause}"
                self._end(cause)
                self.containers.name_unlisted_ports()
                raise Unhealthy(cause)
            self._relay.dialer = self._relay.dialer or (web.container.dialer() if web.container else None)
            if self._relay.dialer:
                try:
                    self._check_health()
                except Unhealthy as error:
                    cause = str(error)
                else:
                    self._is_up = True
                    self.status.report(WEB, "running")
                    return
        self._end("")
        raise Unhealthy(f"The service ended before it was healthy. {web.cause}")

    def _ended(self, web: Process) -> None:
        was_up, self._is_up = self._is_up, False
        if not self._is_stopped:
            self.status.report(WEB, "stopped" if was_up else "failing", web.cause)
            if was_up:
                self.status.last_death = datetime.now(UTC), web.cause
                self._changed()

    def _probe(self, target: str, host: str) -> int:
        # An app that insists on HTTPS would otherwise pass with a mere redirect.
        headers = {"Host": host, "X-Forwarded-Proto": addresses.public().scheme or "http", "Connection": "close"}
        with closing(http.client.HTTPConnection(host)) as connection:
            connection.response_class = _Response
            try:
                if not (dialer := self._relay.dialer):
                    raise ConnectionRefusedError("it is starting")
                connection.sock = dialer.connect(PORT, _HEALTH_SECONDS)
                connection.request("GET", proxy_answers.escaped(target), headers=headers)
                with connection.getresponse() as response:
                    return response.status
            except TimeoutError as error:
                raise Unhealthy("The service did not answer in time.") from error
            except (OSError, ValueError, http.client.HTTPException) as error:
                said = self.containers.mask.hide_in(str(error))[:200]
                raise Unhealthy(f"The service gave no answer ({said}). It must serve HTTP on $PORT.") from error
