"""An app that is a program started for each request, as RFC 3875 has it."""

import os
import re
import tempfile
import threading
from contextlib import ExitStack
from http import HTTPStatus
from typing import IO
from urllib.parse import unquote
from wsgiref.types import WSGIEnvironment

from ocxlib.errors import OcxError

from .http import Headers, Rejected, Response, chunks, spooled_body, target_of
from .instance import Instance
from .journal import Journal
from .spec import Spec

_SECONDS = 30
_AT_ONCE = 8
_HEAD_BYTES = 64 << 10
_REDIRECTS = 5
_PASSED_ON = ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING", "SCRIPT_NAME", "CONTENT_TYPE", "REMOTE_ADDR")
# Many libraries would take HTTP_PROXY for the proxy to use.
_WITHHELD = ("HTTP_PROXY", "HTTP_TRANSFER_ENCODING", "HTTP_CONNECTION")
_FIELD = re.compile(r"([!#$%&'*+.^_`|~0-9A-Za-z-]+):[ \t]*([\t\x20-\x7e\x80-\xff]*?)[ \t]*\r?\n")


class Cgi(Instance):
    def __init__(self, spec: Spec, journal: Journal) -> None:
        super().__init__(spec, journal)
        self._limits = spec.settings.limits
        if "seconds" not in self._limits.model_fields_set:
            self._limits = self._limits.model_copy(update={"seconds": _SECONDS})
        self._slots = threading.Semaphore(_AT_ONCE)

    def respond(self, request: WSGIEnvironment) -> Response:
        for _ in range(_REDIRECTS):
            response = self._run(request)
            to, script = response.header("location"), request.get("SCRIPT_NAME", "")
            # A lone path asks the server to answer as if that path had been requested.
            if response.status or len(response.headers) > 1 or not re.match(rf"{re.escape(script)}/(?!/)", to):
                response.status = response.status or (302 if to else 200)
                return response
            response.close()
            path, _, query = to.removeprefix(script).partition("?")
            about_body = ("CONTENT_LENGTH", "CONTENT_TYPE", "HTTP_TRANSFER_ENCODING")
            request = {name: value for name, value in request.items() if name not in about_body}
            request |= {"REQUEST_METHOD": "GET", "PATH_INFO": unquote(path, "latin-1"), "QUERY_STRING": query}
            request["RAW_URI"] = to
        raise self._failure("The program redirects to itself without end.")

    def _run(self, request: WSGIEnvironment) -> Response:
        """Its status is 0 if the program stated none."""
        if "\0" in request["PATH_INFO"]:
            raise Rejected(HTTPStatus.BAD_REQUEST, "The address holds a NUL character. Remove it.")
        body, size = spooled_body(request)
        with ExitStack() as resources, body:
            output = resources.enter_context(tempfile.SpooledTemporaryFile(1 << 20))
            try:
                variables = _variables(request, size)
                with self._slots, self._container(variables, self._limits, is_logged=False) as container:
                    exit = container.run(body, output, lambda: "", errors=self.journal)
            except OcxError as error:
                raise self._failure(str(error)) from error
            end = output.tell()
            output.seek(0)
            headers = _head(output)
            if exit.limit:
                raise self._failure(exit.cause(self._limits), late=exit.limit == "seconds")
            response = Response(0, headers, chunks(output.read))
            status = re.match(r"[2-5]\d\d\b", response.header("status"))
            if not status and (
                response.header("status") or not any(map(response.header, ("content-type", "location")))
            ):
                needed = "It must print a Content-Type, Location or Status header, and then an empty line."
                raise self._failure(f"{exit.cause(self._limits)} {needed}")
            response.status, response.headers = int(status[0]) if status else 0, response.without("status")
            bodiless = request["REQUEST_METHOD"] == "HEAD" or response.status in (204, 304)
            if end > output.tell() or not (bodiless or (response.header("location") and not status)):
                response.headers = [*response.without("content-length"), ("Content-Length", str(end - output.tell()))]
            response.resources = resources.pop_all()
            return response

    def _failure(self, cause: str, *, late: bool = False) -> Rejected:
        self.journal.note(cause)
        return Rejected(HTTPStatus.GATEWAY_TIMEOUT if late else HTTPStatus.BAD_GATEWAY, cause)


def _variables(request: WSGIEnvironment, size: int) -> dict[str, str]:
    host, secure = re.split(r":(?=\d+$)", request["HTTP_HOST"].lower()), request.get("wsgi.url_scheme") == "https"
    given = {name: request[name] for name in request if name.startswith("HTTP_") or name in _PASSED_ON}
    given = {"SCRIPT_NAME": "", "QUERY_STRING": ""} | given | request.get("ocx.variables", {})
    given |= {"GATEWAY_INTERFACE": "CGI/1.1", "SERVER_SOFTWARE": "OCX", "REQUEST_URI": target_of(request)}
    given |= {"SERVER_NAME": host[0], "SERVER_PORT": [*host, "443" if secure else "80"][1]}
    given |= {"SERVER_PROTOCOL": request.get("SERVER_PROTOCOL", "HTTP/1.1")}
    given |= ({"CONTENT_LENGTH": str(size)} if size else {}) | ({"HTTPS": "on"} if secure else {})
    # WSGI holds bytes as Latin-1, and the program must get the same bytes.
    return {name: os.fsdecode(value.encode("latin-1")) for name, value in given.items() if name not in _WITHHELD}


def _head(output: IO[bytes]) -> Headers:
    """Nothing, unless the output begins with header lines and an empty one."""
    headers: Headers = []
    while output.tell() < _HEAD_BYTES:
        line = output.readline(_HEAD_BYTES).decode("latin-1")
        if line in ("\n", "\r\n"):
            return headers
        if not (field := _FIELD.fullmatch(line)):
            break
        headers.append((field[1], field[2]))
    return []
