"""An app that is a program started for each request, as RFC 3875 has it."""

import asyncio
import io
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import IO
from urllib.parse import unquote
from wsgiref.util import is_hop_by_hop

from aiohttp import web

from ocxlib.errors import OcxError

from . import bodies, cgi_requests, logs, proxy_answers, sockets
from .cgi_requests import Variables
from .program import Program
from .proxy_answers import Headers, Rejected
from .routes import CHUNKED
from .spec import Spec, Unhealthy
from .status import Status

_LAST_OWN_EXIT = 128
"""A higher one stands for a signal."""
_SECONDS = 30
_AT_ONCE = 8
_MOST_WAITING = 64
_HEAD_BYTES = 64 << 10
_REDIRECTS = 5
_FIELD = re.compile(r"([!#$%&'*+.^_`|~0-9A-Za-z-]+):[ \t]*([^\0-\x08\n-\x1f\x7f]*?)[ \t]*\r?\n")


@dataclass
class _Output:
    status: int
    """0 if the program stated none."""
    headers: Headers
    body: IO[bytes]
    has_other_length: bool = False
    """Than the program stated."""

    def header(self, name: str) -> str:
        return next((value for each, value in self.headers if each.lower() == name), "")

    def drop(self, name: str) -> None:
        self.headers = [each for each in self.headers if each[0].lower() != name and not is_hop_by_hop(each[0])]


class Cgi(Program):
    def __init__(self, spec: Spec, status: Status, changed: Callable[[], None]) -> None:
        super().__init__(spec, status, changed)
        self._server: sockets.HttpServer | None = None
        self._chunked = Path(f"{self._socket}{CHUNKED}")
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._bodies = bodies.Bodies()
        self._waiting = self._running = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._bodies.requests)

    def stop_serving(self) -> None:
        with self._lock:
            server, self._server = self._server, None
        if server:
            server.close()
            self._chunked.unlink(missing_ok=True)
            sockets.wait_for(self._await_programs())

    async def _await_programs(self) -> None:
        while self._running:
            await asyncio.sleep(0.02)

    def _listen(self) -> None:
        self._server = sockets.HttpServer(self._socket, lambda asked: self.serve(asked, cgi_requests.variables(asked)))
        self._chunked.symlink_to(self._socket.name)

    async def serve(
        self, request: web.BaseRequest, variables: Variables, *, is_private: bool = False
    ) -> web.StreamResponse:
        try:
            async with self._bodies.whole(request) as body:  # before it takes a slot: the visitor may be slow
                output = await self._in_turn(partial(self._respond, variables, body))
                output.headers += [("Cache-Control", "private")] * is_private
                with output.body:
                    return await cgi_requests.send(request, output.status, output.headers, output.body)
        except Rejected as rejected:
            return sockets.response(rejected.answer)

    async def _in_turn(self, run: Callable[[], _Output]) -> _Output:
        if self._waiting >= _MOST_WAITING:
            raise bodies.busy()
        self._waiting += 1
        try:
            async with self._slots:
                self._running += 1
                running = asyncio.ensure_future(sockets.in_thread(run))
                running.add_done_callback(self._count_end)
                return await asyncio.shield(running)  # the program runs on if the request is cancelled
        finally:
            self._waiting -= 1

    def _count_end(self, running: "asyncio.Future[_Output]") -> None:
        self._running -= 1

    def _probe(self, target: str, host: str) -> int:
        try:
            output = self._respond(cgi_requests.for_health_check(proxy_answers.escaped(target), host), io.BytesIO())
        except Rejected as rejected:
            raise Unhealthy(str(rejected)) from rejected
        with output.body:
            return output.status

    def _respond(self, variables: Variables, body: IO[bytes]) -> _Output:
        for _ in range(_REDIRECTS):
            output = self._run(variables, body)
            to, script = output.header("location"), variables["SCRIPT_NAME"]
            # A lone path asks the server to answer as if that path had been requested.
            if output.status or len(output.headers) > 1 or not re.match(rf"{re.escape(script)}/(?!/)", to):
                output.status = output.status or (302 if to else 200)
                return output
            output.body.close()
            path, _, query = to.removeprefix(script).partition("?")
            variables = {name: value for name, value in variables.items() if name != "CONTENT_TYPE"}
            variables |= {"REQUEST_METHOD": "GET", "QUERY_STRING": query, "REQUEST_URI": to}
            variables["PATH_INFO"], body = unquote(path, errors="surrogateescape"), io.BytesIO()
        raise self._failure("The program redirects to itself without end.")

    def _run(self, variables: Variables, body: IO[bytes]) -> _Output:
        if "\0" in variables["PATH_INFO"]:
            raise Rejected(HTTPStatus.BAD_REQUEST, "The address holds a NUL character. Remove it.")
        containers, limits = self.containers, self.containers.limits
        if "seconds" not in limits.model_fields_set:
            limits = limits.model_copy(update={"seconds": _SECONDS})
        if size := body.seek(0, io.SEEK_END):
            variables = variables | {"CONTENT_LENGTH": str(size)}
        body.seek(0)
        with ExitStack() as unless_answered:
            printed = unless_answered.enter_context(tempfile.SpooledTemporaryFile(bodies.IN_MEMORY_BYTES))
            try:
                with (
                    containers.make(self.spec.settings.command or [], variables, limits, is_logged=False) as container,
                    logs.output(self.spec, "web", containers.mask) as errors,
                ):
                    exit = containers.ended(container.run(body, printed, self._stop_note, errors=errors))
            except OcxError as error:
                raise self._failure(str(error)) from error
            if exit.limit or exit.stop or exit.code is None or exit.code > _LAST_OWN_EXIT:  # its answer may be cut off
                raise self._failure(exit.stop or exit.cause(limits), late=exit.limit == "seconds")
            if not (output := _parsed(printed, variables["REQUEST_METHOD"])):
                needed = "It must print a Content-Type, Location or Status header, and then an empty line."
                raise self._failure(f"{exit.cause(limits)} {needed}")
            if exit.code and output.has_other_length:
                raise self._failure(f"{exit.cause(limits)} Its answer does not have its Content-Length.")
            if exit.code:
                logs.note(self.spec, exit.cause(limits))
            unless_answered.pop_all()
            return output

    def _stop_note(self) -> str:
        return "" if self._server else "It was stopped."

    def _failure(self, cause: str, *, late: bool = False) -> Rejected:
        logs.note(self.spec, cause)
        return Rejected(HTTPStatus.GATEWAY_TIMEOUT if late else HTTPStatus.BAD_GATEWAY, cause)


def _parsed(printed: IO[bytes], method: str) -> _Output | None:
    end = printed.tell()
    printed.seek(0)
    output = _Output(0, _head(printed), printed)
    status = re.match(r"[2-5]\d\d\b", output.header("status"))
    if not status and (output.header("status") or not any(map(output.header, ("content-type", "location")))):
        return None
    output.status = int(status[0]) if status else 0
    output.drop("status")
    bodiless = method == "HEAD" or output.status in (204, 304)
    if end > printed.tell() or not (bodiless or (output.header("location") and not status)):
        output.has_other_length = output.header("content-length") not in ("", str(end - printed.tell()))
        output.drop("content-length")
        output.headers.append(("Content-Length", str(end - printed.tell())))
    return output


def _head(printed: IO[bytes]) -> Headers:
    """Nothing, unless the output begins with header lines and an empty one."""
    headers: Headers = []
    while printed.tell() < _HEAD_BYTES:
        line = printed.readline(_HEAD_BYTES).decode(errors="replace")
        if line in ("\n", "\r\n"):
            return headers
        if not (field := _FIELD.fullmatch(line)):
            break
        headers.append((field[1], field[2]))
    return []
