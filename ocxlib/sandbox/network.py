"""Connect a container's program to the hosts in `limits.network`, without its knowing.

The kernel holds the first packet of each connection that leaves the container. The node makes that connection itself,
if the filter allows it. Then it lets the packet through to a listener of its own and relays the bytes, or else has it
refused. So `connect` succeeds in the container only when it has succeeded outside.
"""

import ipaddress
import resource
import select
import socket
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue

from ocxlib.errors import OcxError
from ocxlib.protocol.hosts import Host, is_loopback
from ocxlib.retries import attempt

from . import network_rules, resolver
from .host_filter import HostFilter
from .listeners import is_listening
from .packet_queue import Packet, PacketQueue
from .relay import Relay

MOST_CONNECTIONS = 1000
_MOST_QUERIES = 100
_ARRIVAL_SECONDS = 10
_DESCRIPTORS = 65536
_ORIGINAL_TARGET = 80  # SO_ORIGINAL_DST


class Network:
    def __init__(self, host_filter: HostFilter, init: int, own_ports: Collection[int]) -> None:
        """Raises OcxError. On the container's loopback, `own_ports` never lead to the node's."""
        self._filter = host_filter
        self._over, self._guard = threading.Event(), threading.Lock()
        self._relay = Relay(self._over)
        self._held: set[tuple[int, Host]] = set()
        self._awaited: list[tuple[Host, SimpleQueue[socket.socket]]] = []
        self._connections, self._lookups = threading.Semaphore(MOST_CONNECTIONS), threading.Semaphore(_MOST_QUERIES)
        _allow_more_descriptors()
        with ExitStack() as sockets:
            try:
                made = network_rules.install(init, host_filter.allowed, own_ports)
                self._netlink, self._diagnostics, self._queries, *self._listeners = map(sockets.enter_context, made)
                self._queue = PacketQueue(self._netlink)
                self._closing, self._closed = map(sockets.enter_context, socket.socketpair())
            except OSError as error:
                raise OcxError(f"The node cannot hold packets: {error}. {network_rules.ADVICE}") from error
            self._sockets = sockets.pop_all()
        for each in (self._queries, *self._listeners):
            each.setblocking(False)
        self._server = threading.Thread(target=self._serve, daemon=True)
        self._server.start()

    def close(self) -> None:
        """Call it once the container is gone. What its program had sent is still delivered."""
        self._over.set()
        self._closing.send(b".")
        self._server.join()
        with self._guard:
            self._sockets.close()

    def _serve(self) -> None:
        steps: dict[int, Callable[[], None]] = {each.fileno(): partial(self._accept, each) for each in self._listeners}
        steps |= {self._netlink.fileno(): self._read_packet, self._queries.fileno(): self._read_query}
        poll = select.poll()
        for descriptor in (*steps, self._closed.fileno()):
            poll.register(descriptor, select.POLLIN)
        while not self._over.is_set():
            for descriptor, _ in poll.poll():
                if descriptor in steps:
                    attempt(steps[descriptor])
        for listener in self._listeners:
            attempt(partial(self._accept, listener))

    def _read_query(self) -> None:
        query, sender = self._queries.recvfrom(512)

        def reply() -> None:
            if answer := resolver.answer(query, self._filter):
                with self._guard, suppress(OSError):
                    self._queries.sendto(answer, sender)

        _start(reply, self._lookups)  # with no room it goes unanswered, and the program asks again

    def _read_packet(self) -> None:
        if not (packet := self._queue.read()):
            return
        if not packet.is_tcp:
            self._filter.block(f"{packet.target} (UDP)", 'is not TCP, which is all that "limits.network" allows')
            self._queue.release(packet)
        elif is_loopback(packet.target.name) and is_listening(self._diagnostics, packet.target.port or 0):
            self._queue.release(packet)
        elif (packet.source_port, packet.target) in self._held:  # sent again, while the host is slow to answer
            self._queue.drop(packet)
        else:
            self._held.add((packet.source_port, packet.target))
            if not _start(partial(self._carry, packet), self._connections):
                self._filter.block(str(packet.target), f"would be one more than {MOST_CONNECTIONS:,} connections")
                self._release(packet, network_rules.REFUSE)

    def _release(self, packet: Packet, mark: int) -> None:
        self._held.discard((packet.source_port, packet.target))
        with self._guard, suppress(OSError):  # the container has ended
            self._queue.release(packet, mark)

    def _carry(self, packet: Packet) -> None:
        try:
            outside = self._filter.connect_to_address(packet.target)
        except OcxError:
            self._release(packet, network_rules.REFUSE)
            return
        with outside:
            if inside := self._let_through(packet):
                with inside:
                    self._relay.join(inside, outside)

    def _let_through(self, packet: Packet) -> socket.socket | None:
        """None if the program has given up meanwhile."""
        arrival: SimpleQueue[socket.socket] = SimpleQueue()
        with self._guard:
            self._awaited.append((packet.target, arrival))
        self._release(packet, network_rules.PASS)
        with suppress(Empty):
            return arrival.get(timeout=_ARRIVAL_SECONDS)
        with self._guard:
            if not arrival.empty():
                return arrival.get()
            self._awaited.remove((packet.target, arrival))
        return None

    def _accept(self, listener: socket.socket) -> None:
        """The redirect may change the source's port. So it goes by the target, to which any connection will do."""
        while True:
            try:
                inside = listener.accept()[0]
            except BlockingIOError:
                return
            target = _original_target(inside)
            with self._guard:
                if awaited := next((each for each in self._awaited if each[0] == target), None):
                    self._awaited.remove(awaited)
                    awaited[1].put(inside)
                else:
                    inside.close()


def _start(step: Callable[[], None], room: threading.Semaphore) -> bool:
    """In a thread of its own, if there is room."""

    def run() -> None:
        attempt(step)
        room.release()

    if not room.acquire(blocking=False):
        return False
    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:  # the node may have no more threads
        room.release()
        return False
    return True


def _original_target(connection: socket.socket) -> Host | None:
    is_ipv4 = connection.family == socket.AF_INET
    level, address = (socket.IPPROTO_IP, slice(4, 8)) if is_ipv4 else (socket.IPPROTO_IPV6, slice(8, 24))
    with suppress(OSError):
        found = connection.getsockopt(level, _ORIGINAL_TARGET, 28)
        return Host(str(ipaddress.ip_address(found[address])), int.from_bytes(found[2:4]))
    return None


def _allow_more_descriptors() -> None:
    """Each connection takes two, and a service's usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
