"""Turn an HTTP request into a CGI program's variables and input, and its output into a response."""

import asyncio
import os
import re
from contextlib import suppress
from typing import IO
from urllib.parse import quote, unquote

from aiohttp import web

from .bodies import SILENT_SECONDS
from .proxy_answers import OWN_COOKIES, Headers

Variables = dict[str, str]
# Many libraries would take HTTP_PROXY for the proxy to use.
_WITHHELD = ("HTTP_PROXY", "HTTP_TRANSFER_ENCODING", "HTTP_CONNECTION", "HTTP_CONTENT_LENGTH", "HTTP_EXPECT")


def variables(request: web.BaseRequest) -> Variables:
    """Of one that the proxy has passed on."""
    given: Variables = {}
    for name in dict.fromkeys(name.upper() for name in request.headers):
        # A visitor's X_Forwarded_For would otherwise pass for the proxy's X-Forwarded-For.
        if re.fullmatch(r"[A-Z0-9-]+", name) and (values := list(filter(None, request.headers.getall(name)))):
            key = "CONTENT_TYPE" if name == "CONTENT-TYPE" else "HTTP_" + name.replace("-", "_")
            given[key] = ("; " if name == "COOKIE" else ", ").join(values)
    given["REMOTE_ADDR"] = given.get("HTTP_X_FORWARDED_FOR", "").rpartition(",")[2].strip()
    given |= {"HTTPS": "on"} if given.get("HTTP_X_FORWARDED_PROTO") == "https" else {}
    return _completed(given | {"REQUEST_METHOD": request.method} | _target(request.raw_path))


def for_health_check(target: str, host: str) -> Variables:
    return _completed({"REQUEST_METHOD": "GET", "HTTP_HOST": host, "REMOTE_ADDR": "127.0.0.1"} | _target(target))


def from_fossil(relayed: Variables) -> Variables:
    """The relay sends each byte as its Latin-1 character."""
    given = {name: os.fsdecode(value.encode("latin-1")) for name, value in relayed.items()}
    cookies = [each.strip() for each in given.pop("HTTP_COOKIE", "").split(";")]
    if theirs := [each for each in cookies if each and not re.match(OWN_COOKIES, each)]:
        given["HTTP_COOKIE"] = "; ".join(theirs)
    path, query = given["SCRIPT_NAME"] + given["PATH_INFO"], given.get("QUERY_STRING", "")
    given["REQUEST_URI"] = quote(path, errors="surrogateescape") + (query and f"?{query}")
    return _completed({"FOSSIL_USER": "", "QUERY_STRING": ""} | given)


def _target(target: str) -> Variables:
    path, _, query = target.partition("?")
    return {"PATH_INFO": unquote(path, errors="surrogateescape"), "QUERY_STRING": query, "REQUEST_URI": target}


def _completed(given: Variables) -> Variables:
    host = re.split(r":(?=\d+$)", given.get("HTTP_HOST", "").lower())
    own = {"GATEWAY_INTERFACE": "CGI/1.1", "SERVER_SOFTWARE": "OCX", "SERVER_PROTOCOL": "HTTP/1.1", "SCRIPT_NAME": ""}
    own |= {"SERVER_NAME": host[0], "SERVER_PORT": [*host, "443" if given.get("HTTPS") == "on" else "80"][1]}
    return own | {name: value for name, value in given.items() if name not in _WITHHELD}


async def send(request: web.BaseRequest, status: int, headers: Headers, content: IO[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(status=status, headers=[("Server", "OCX"), *headers])
    with suppress(ConnectionError, TimeoutError):  # the visitor has left
        await response.prepare(request)
        while request.method != "HEAD" and status not in (204, 304) and (chunk := content.read(1 << 16)):
            await asyncio.wait_for(response.write(chunk), SILENT_SECONDS)
        return response
    if request.transport:
        request.transport.abort()
    return response
