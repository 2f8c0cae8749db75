"""Small pieces of HTTP that every kind of app needs."""

import html
import io
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import IO
from urllib.parse import quote
from wsgiref.types import WSGIEnvironment
from wsgiref.util import is_hop_by_hop

BODY_BYTES = 100 << 20
Headers = list[tuple[str, str]]

_PAGE = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><title>{0}</title>
<body style="font:15px/1.5 system-ui;max-width:32em;margin:15vh auto;padding:0 20px">
<meta name="color-scheme" content="light dark"><h1 style="font-size:20px">{0}</h1><p>{1}</p></body></html>
"""


@dataclass
class Response:
    """It is its own WSGI body. Closing it releases whatever it holds."""

    status: int
    headers: Headers
    body: Iterable[bytes] = ()
    resources: ExitStack = field(default_factory=ExitStack)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.body)

    def close(self) -> None:
        self.resources.close()

    @property
    def status_line(self) -> str:
        return f"{self.status} {next((each.phrase for each in HTTPStatus if each == self.status), 'Unknown')}"

    def header(self, name: str) -> str:
        return next((value for each, value in self.headers if each.lower() == name), "")

    def without(self, *names: str) -> Headers:
        return [(name, value) for name, value in self.headers if name.lower() not in names and not is_hop_by_hop(name)]


class Rejected(Exception):
    """OCX answers in the app's place."""

    def __init__(self, status: HTTPStatus, text: str, *headers: tuple[str, str]) -> None:
        super().__init__(text)
        page = _PAGE.format(status.phrase, html.escape(text)).encode(errors="replace")
        own = [("Content-Type", "text/html; charset=utf-8"), ("Content-Length", str(len(page)))]
        self.response = Response(status.value, [*own, ("Cache-Control", "no-store"), *headers], [page])


def redirect(to: str, *headers: tuple[str, str]) -> Response:
    return Response(302, [("Location", to), ("Cache-Control", "no-store"), ("Content-Length", "0"), *headers])


def chunks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    return iter(lambda: read(1 << 16), b"")


def target_of(request: WSGIEnvironment) -> str:
    """The path and query, as the client wrote them."""
    target, query = request.get("RAW_URI", ""), request.get("QUERY_STRING", "")
    if not target.startswith("/"):
        target = quote(request.get("SCRIPT_NAME", "") + request["PATH_INFO"], encoding="latin-1") + (
            query and f"?{query}"
        )
    return quote(target, safe="".join(map(chr, range(33, 127))), encoding="latin-1")


def spooled_body(request: WSGIEnvironment) -> tuple[IO[bytes], int]:
    """With its length, which a chunked request does not state and many programs need."""
    stated = int(request.get("CONTENT_LENGTH") or 0)
    if not stated and "HTTP_TRANSFER_ENCODING" not in request:
        return io.BytesIO(), 0
    body, size = tempfile.SpooledTemporaryFile(1 << 20), 0  # noqa: SIM115 (the caller closes it)
    while max(size, stated) <= BODY_BYTES and (chunk := request["wsgi.input"].read(1 << 16)):
        size += body.write(chunk)
    if max(size, stated) > BODY_BYTES:
        body.close()
        raise Rejected(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A request may carry {BODY_BYTES >> 20} MiB. Send less.")
    if size < stated:
        body.close()
        raise Rejected(HTTPStatus.BAD_REQUEST, "The request ended before its body did. Send it again.")
    body.seek(0)
    return body, size
