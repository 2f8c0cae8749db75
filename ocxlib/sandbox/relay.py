"""Pass bytes between two TCP connections, so that each end behaves as if it had reached the other."""

import fcntl
import select
import socket
import struct
import threading
import time

_CHUNK_BYTES = 256 << 10
_TICK_SECONDS = 1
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


class _Pair:
    def __init__(self, inside: socket.socket, outside: socket.socket) -> None:
        self.broken: set[socket.socket] = set()
        self.sending, self.receiving = (
            _Direction(inside, outside, self.broken),
            _Direction(outside, inside, self.broken),
        )
        self.watched = {inside: 0, outside: 0}
        self.last_moved, self.ended = time.monotonic(), threading.Event()

    def advance(self, ready: socket.socket) -> None:
        self.last_moved = time.monotonic()
        for each in (self.sending, self.receiving):
            if each.is_open and ready is (each.target if each.unsent else each.source):
                each.advance()

    def awaited(self, is_over: bool) -> dict[socket.socket, int]:
        """The events of each socket. There are none at the end."""
        events = dict.fromkeys(self.watched, 0)
        # What a program wrote just before it ended must still arrive.
        if is_over and (not self.sending.is_open or time.monotonic() > self.last_moved + _LAST_SECONDS):
            return events
        for each in (self.sending, self.receiving):
            if each.is_open:
                events[each.target if each.unsent else each.source] |= (
                    select.EPOLLOUT if each.unsent else select.EPOLLIN
                )
        return events


class Relay:
    """One thread moves the bytes of all of a container's connections. Many would spend their time taking turns."""

    def __init__(self, is_over: threading.Event) -> None:
        self._is_over, self._guard = is_over, threading.Lock()
        self._sockets: dict[int, tuple[socket.socket, _Pair]] = {}
        self._poll: select.epoll | None = None

    def join(self, inside: socket.socket, outside: socket.socket) -> None:
        """Returns when both have ended, or soon after the container has. The caller closes them."""
        for each in (inside, outside):
            each.setblocking(False)
            for option in _OPTIONS:
                each.setsockopt(*option)
        pair = _Pair(inside, outside)
        with self._guard:
            if not (poll := self._poll):
                poll = select.epoll()
                threading.Thread(target=self._move, args=(poll,), daemon=True).start()
                self._poll = poll
            self._watch(poll, pair)
            self._sockets |= {each.fileno(): (each, pair) for each in (inside, outside)}
        pair.ended.wait()
        for each in {inside, outside} - pair.broken if pair.broken else ():
            _reset_on_close(each)

    def _move(self, poll: select.epoll) -> None:
        """Until there is no connection."""
        next_look = time.monotonic() + _TICK_SECONDS
        with poll:
            while True:
                ready = poll.poll(_TICK_SECONDS)
                with self._guard:
                    for descriptor, _ in ready:
                        if found := self._sockets.get(descriptor):
                            found[1].advance(found[0])
                            self._watch(poll, found[1])
                    if time.monotonic() >= next_look:
                        if not self._sockets:
                            self._poll = None
                            return
                        self._look_for_ends(poll)
                        next_look = time.monotonic() + _TICK_SECONDS

    def _look_for_ends(self, poll: select.epoll) -> None:
        """No event tells of the container's end, or of an error in a socket that nothing waits for."""
        for each, pair in list(self._sockets.values()):
            if not pair.ended.is_set():
                if not pair.watched[each] and each.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    pair.broken.add(each)
                self._watch(poll, pair)

    def _watch(self, poll: select.epoll, pair: _Pair) -> None:
        awaited = pair.awaited(self._is_over.is_set())
        for each, events in awaited.items():
            if not events and pair.watched[each]:  # or a hang-up would be reported again and again
                poll.unregister(each)
            elif events != pair.watched[each]:
                (poll.modify if pair.watched[each] else poll.register)(each, events)
        pair.watched = awaited
        if not any(awaited.values()):
            for each in awaited:
                del self._sockets[each.fileno()]
            pair.ended.set()


def _reset_on_close(connection: socket.socket) -> None:
    """So that a broken transfer does not look whole. A reset drops what is unsent, so that goes first."""
    deadline = time.monotonic() + _LAST_SECONDS
    while any(fcntl.ioctl(connection, _UNSENT_BYTES, bytes(4))) and time.monotonic() < deadline:
        time.sleep(0.01)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
