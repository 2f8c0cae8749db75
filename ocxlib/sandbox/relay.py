"""Pass bytes between two TCP connections, so that each end behaves as if it had reached the other."""

import fcntl
import select
import socket
import struct
import threading
import time

_CHUNK_BYTES = 256 << 10
_TICK_MILLISECONDS = 1000
_LAST_SECONDS = 5
_UNSENT_BYTES = 0x894B  # SIOCOUTQNSD
_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # An end that has vanished without a word would otherwise hold its connection for ever.
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 120),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 30),
]


class _Direction:
    def __init__(self, source: socket.socket, target: socket.socket, broken: set[socket.socket]) -> None:
        self.source, self.target, self._broken = source, target, broken
        self.unsent, self._has_ended = memoryview(b""), False

    @property
    def is_open(self) -> bool:
        return not self._has_ended and self.target not in self._broken

    def advance(self) -> None:
        using = self.source
        try:
            self.unsent = self.unsent or memoryview(self.source.recv(_CHUNK_BYTES))
            using = self.target
            if self.unsent:
                self.unsent = self.unsent[self.target.send(self.unsent) :]
            else:
                self._has_ended = True
                if self.source not in self._broken:
                    self.target.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            self._broken.add(using)  # what it had sent before can still be read


def join(inside: socket.socket, outside: socket.socket, is_over: threading.Event) -> None:
    """Returns when both have ended, or soon after the container has. The caller closes them."""
    for each in (inside, outside):
        each.setblocking(False)
        for option in _OPTIONS:
            each.setsockopt(*option)
    broken: set[socket.socket] = set()
    sending, receiving = _Direction(inside, outside, broken), _Direction(outside, inside, broken)
    last_moved = time.monotonic()
    while directions := [each for each in (sending, receiving) if each.is_open]:
        # What a program wrote just before it ended must still arrive.
        if is_over.is_set() and (not sending.is_open or time.monotonic() > last_moved + _LAST_SECONDS):
            break
        if _wait(directions):
            last_moved = time.monotonic()
            for direction in directions:
                direction.advance()
        else:
            broken.update(each for each in (inside, outside) if each.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
    for each in {inside, outside} - broken if broken else ():
        _reset_on_close(each)


def _wait(directions: list[_Direction]) -> bool:
    events: dict[socket.socket, int] = {}
    for each in directions:
        awaited, event = (each.target, select.POLLOUT) if each.unsent else (each.source, select.POLLIN)
        events[awaited] = events.get(awaited, 0) | event
    poll = select.poll()
    for awaited, event in events.items():
        poll.register(awaited, event)
    return bool(poll.poll(_TICK_MILLISECONDS))


def _reset_on_close(connection: socket.socket) -> None:
    """So that a broken transfer does not look whole. A reset drops what is unsent, so that goes first."""
    deadline = time.monotonic() + _LAST_SECONDS
    while any(fcntl.ioctl(connection, _UNSENT_BYTES, bytes(4))) and time.monotonic() < deadline:
        time.sleep(0.01)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
