"""Two ways to post to the server. Each raises OSError if it gets no answer, and may be used by several threads."""

import os
import select
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from typing import IO, NamedTuple
from urllib.parse import urlsplit

_CONNECT_SECONDS = 5
_IDLE_SECONDS = 4


class Reply(NamedTuple):
    status: int
    kind: str
    content: bytes


class Remote:
    """With TLS, and the proxies that the variables name."""

    def __init__(self, base: str, headers: dict[str, str], *, is_local: bool) -> None:
        import httpx

        # Loading certificates for plain HTTP would only cost memory.
        verify = base.lower().startswith("https")
        self._http = httpx.Client(base_url=base, headers=headers, trust_env=not is_local, verify=verify)

    def post(self, name: str, content: bytes | IO[bytes], seconds: float) -> Reply:
        import httpx

        try:
            response = self._http.post(name, content=content, timeout=httpx.Timeout(seconds, connect=_CONNECT_SECONDS))
        except httpx.HTTPError as error:
            raise OSError(str(error)) from error
        return Reply(response.status_code, response.headers.get("Content-Type", ""), response.content)

    def download(self, name: str, file: IO[bytes]) -> None:
        import httpx

        try:
            with self._http.stream("GET", name, timeout=60, headers={"Connection": "close"}) as response:
                file.writelines(response.raise_for_status().iter_bytes())
        except httpx.HTTPError as error:
            raise ConnectionError(str(error) or type(error).__name__) from error


class Loopback:
    """Plain HTTP on this machine. A call takes a quarter of httpx's time, which is much of a short run's."""

    def __init__(self, base: str, headers: dict[str, str]) -> None:
        self._base, self._headers = urlsplit(base), headers
        self._idle: list[tuple[float, HTTPConnection]] = []

    def post(self, name: str, content: bytes | IO[bytes], seconds: float) -> Reply:
        size = len(content) if isinstance(content, bytes) else os.fstat(content.fileno()).st_size
        connection = self._connection()
        try:
            connection.sock.settimeout(seconds)
            # A refusal may come before the body is read, and is then still to be had.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(
                    "POST", self._base.path + name, content, self._headers | {"Content-Length": str(size)}
                )
            response = connection.getresponse()
            reply = Reply(response.status, response.getheader("Content-Type", ""), response.read())
        except (OSError, HTTPException) as error:
            connection.close()
            raise OSError(str(error)) from error
        if connection.sock:
            self._idle.append((time.monotonic(), connection))
        return reply

    def _connection(self) -> HTTPConnection:
        with suppress(IndexError):
            while True:
                since, connection = self._idle.pop()
                poll = select.poll()
                poll.register(connection.sock, select.POLLIN)  # with no call under way, only its end can be read
                if time.monotonic() - since < _IDLE_SECONDS and not poll.poll(0):
                    return connection
                connection.close()
        connection = HTTPConnection(
            self._base.hostname or "", self._base.port or 80, _CONNECT_SECONDS, blocksize=1 << 16
        )
        connection.connect()
        return connection
