"""Join a socket that the proxy can reach to a port inside a container. It passes bytes, and knows no HTTP."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import cast

from ocxlib.sandbox.dialer import LOOPBACKS, Dialer

from . import sockets

_CONNECT_SECONDS = 30
_CHUNK = memoryview(bytearray(256 << 10))
"""One for all, because the loop has one thread. A plain Protocol would allocate as much for each read."""


class _End(asyncio.BufferedProtocol):
    """Writes what it reads to its peer, and reads no faster than the peer's other side does."""

    transport: asyncio.Transport
    peer: "_End | None" = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _CHUNK

    def buffer_updated(self, nbytes: int) -> None:
        if self.peer and not self.peer.transport.is_closing():
            self.peer.transport.write(bytes(_CHUNK[:nbytes]))

    def pause_writing(self) -> None:
        if self.peer:
            self.peer.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.peer:
            self.peer.transport.resume_reading()


class _Inner(_End):
    def __init__(self, outer: _End, connection: socket.socket) -> None:
        self.peer, self._connection = outer, connection

    def connection_lost(self, exc: Exception | None) -> None:
        """A service may answer without reading the body, and close. That answer must still reach the proxy."""
        if not self.peer or self.peer.transport.is_closing():
            return
        with suppress(OSError):
            while exc and (size := self._connection.recv_into(_CHUNK)):
                self.buffer_updated(size)
        self.peer.transport.write_eof()  # to close with input unread would reset the connection
        self.peer.transport.resume_reading()


class _Outer(_End):
    def __init__(self, relay: "Relay") -> None:
        self._relay, self._early = relay, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._relay.connections.add(self)
        self._joining = asyncio.ensure_future(self._join())

    def buffer_updated(self, nbytes: int) -> None:
        if self.peer:
            super().buffer_updated(nbytes)
        else:
            self._early += _CHUNK[:nbytes]
            self.transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._relay.connections.discard(self)
        self._joining.cancel()
        if self.peer:
            self.peer.transport.close()  # what it still holds is sent first

    async def _join(self) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                inner = _Inner(self, connection := await self._relay.connect())
                await sockets.loop().create_connection(lambda: inner, sock=connection)
        except OSError:
            self.transport.abort()
        else:
            self.peer = inner
            self.transport.resume_reading()
            inner.transport.write(self._early)
            self._early = b""


class Relay:
    def __init__(self, path: Path, port: int) -> None:
        self.dialer: Dialer | None = None
        self.connections: set[_Outer] = set()
        self._path, self._port = path, port
        self._dialing = ThreadPoolExecutor(1)  # the dialer blocks, and a container may be slow
        self._server = sockets.wait_for(
            sockets.loop().create_unix_server(lambda: _Outer(self), path, backlog=sockets.BACKLOG)
        )
        path.chmod(0o600)

    async def connect(self) -> socket.socket:
        for family, address in LOOPBACKS:
            if self.dialer and (
                fresh := await sockets.loop().run_in_executor(self._dialing, self.dialer.fresh, family)
            ):
                with ExitStack() as unless_connected, suppress(ConnectionError):
                    unless_connected.enter_context(fresh).setblocking(False)
                    await sockets.loop().sock_connect(fresh, (address, self._port))
                    unless_connected.pop_all()
                    return fresh
        raise ConnectionRefusedError

    def drop_connections(self) -> None:
        """Call it in the event loop."""
        for connection in list(self.connections):
            connection.transport.abort()
            if connection.peer:
                connection.peer.transport.abort()

    def close(self) -> None:
        async def close() -> None:
            self._server.close()
            self.drop_connections()

        sockets.wait_for(close())
        self._dialing.shutdown(wait=False, cancel_futures=True)
        self._path.unlink(missing_ok=True)
