"""Serve a WSGI app to an ASGI server, on a pool of threads.

Django's own ASGI handler reads a whole body before the view may refuse it, and makes a thread, and so a connection to
the database, for each request. Here a usual request changes thread twice, and a large body flows at its reader's pace.
"""

import asyncio
import io
import sys
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes
from wsgiref.types import WSGIApplication, WSGIEnvironment

from django.core.exceptions import BadRequest

from ocxlib.errors import OcxError

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Result = TypeVar("Result")

_BLOCK_BYTES = 1 << 16
_STALLED_SECONDS = 120
_LINGER_SECONDS = 2


def environ_of(scope: Message) -> WSGIEnvironment:
    """With an empty body."""
    environ = {
        "REQUEST_METHOD": scope["method"],
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote_to_bytes(scope["raw_path"]).decode("latin-1"),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "SERVER_NAME": "localhost",
        "SERVER_PORT": "80",
        "REMOTE_ADDR": "",
        "wsgi.url_scheme": scope["scheme"],
        "wsgi.input": io.BytesIO(),
        "wsgi.errors": sys.stderr,
        "wsgi.file_wrapper": lambda file, _: _Blocks(file),
    }
    for name, value in scope["headers"]:
        key, text = name.decode("latin-1").upper().replace("-", "_"), value.decode("latin-1")
        key = key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"
        environ[key] = f"{environ[key]},{text}" if key in environ else text
    return environ


class _ClientGone(OcxError, BadRequest):
    """Both views and middleware answer it with 400, and log no bug."""

    def __str__(self) -> str:
        return "The request broke off. Send it again."


class _Blocks:
    """Django's own blocks of 4 KiB would each change thread."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file, self.close = file, file.close

    def __iter__(self) -> Any:
        return iter(lambda: self._file.read(4 * _BLOCK_BYTES), b"")


class _Exchange(io.RawIOBase):
    """One request, as its thread sees it. It is also the request's body."""

    def __init__(self, first: Message, receive: Receive, send: Send) -> None:
        self._loop, self._receive, self._send = asyncio.get_running_loop(), receive, send
        self._message, self._unread = first, memoryview(first.get("body", b""))
        self._unsent: list[Message] = []
        self.is_abandoned = False

    def _await(self, work: Any) -> Any:
        if self.is_abandoned:
            work.close()
            raise _ClientGone
        try:
            return asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, _STALLED_SECONDS), self._loop).result()
        except TimeoutError as error:  # or a client that stalls would keep this thread, and whatever that holds
            raise _ClientGone from error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._unread and self._message.get("more_body"):
            self._message = self._await(self._receive())
            self._unread = memoryview(self._message.get("body", b""))
        if self._message["type"] == "http.disconnect":  # half a body must not pass for a whole one
            raise _ClientGone
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def start(self, status: str, headers: list[tuple[str, str]], *_: object) -> Any:
        encoded = [(name.encode("latin-1"), value.strip().encode("latin-1")) for name, value in headers]
        self._unsent = [{"type": "http.response.start", "status": int(status[:3]), "headers": encoded}]

    def answer(self, body: Iterable[bytes]) -> None:
        """Leaves the last of it to `finish`."""
        is_whole = not getattr(body, "streaming", True)
        try:
            for chunk in () if is_whole else body:
                self._unsent.append({"type": "http.response.body", "body": chunk, "more_body": True})
                self._await(self.send_unsent())
            self._unsent.append({"type": "http.response.body", "body": b"".join(body) if is_whole else b""})
        except _ClientGone:
            self._unsent.clear()
        finally:
            getattr(body, "close", lambda: None)()

    async def send_unsent(self) -> None:
        messages, self._unsent = self._unsent, []
        for message in messages:
            await self._send(message)

    async def finish(self) -> None:
        """gunicorn hangs up on a body that was not read. The proxy would report that, in place of the refusal."""
        if self._unsent and self._message.get("more_body"):
            self._unsent[-1]["more_body"] = True
            await self.send_unsent()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while (await self._receive()).get("more_body"):
                        pass
            self._unsent = [{"type": "http.response.body", "body": b""}]
        await self.send_unsent()


class WsgiThreads:
    def __init__(self, application: WSGIApplication, threads: int) -> None:
        self._application = application
        self._pool = ThreadPoolExecutor(threads)  # it makes one only when all the others are busy
        self.unfinished = 0

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        exchange = _Exchange(await receive(), receive, send)
        environ = environ_of(scope) | {"wsgi.input": io.BufferedReader(exchange, _BLOCK_BYTES)}
        self.unfinished += 1
        try:
            await self.run(lambda: exchange.answer(self._application(environ, exchange.start)))
            await exchange.finish()
        finally:
            exchange.is_abandoned = True
            self.unfinished -= 1

    async def run(self, work: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._pool, work)
