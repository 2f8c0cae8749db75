"""Packets that the kernel holds until the node has decided on them (nfnetlink_queue)."""

import errno
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ocxlib.protocol.hosts import Host

_PACKET, _VERDICT, _CONFIG = 0x300, 0x301, 0x302
_REQUEST, _ACKNOWLEDGE = 1, 4
_COMMAND, _PARAMETERS, _BIND, _COPY_PACKET = 1, 2, 1, 2
_PACKET_HEADER, _VERDICT_HEADER, _MARK, _PAYLOAD = 1, 2, 3, 10
_DROP, _ACCEPT = 0, 1
_COPIED_BYTES = 128


class Packet(NamedTuple):
    id: int
    is_tcp: bool
    source_port: int
    target: Host


class PacketQueue:
    def __init__(self, netlink: socket.socket) -> None:
        """Raises OSError."""
        self._netlink = netlink
        netlink.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        bind, copy = struct.pack("!BxH", _BIND, 0), struct.pack("!IB", _COPIED_BYTES, _COPY_PACKET)
        self._send(_CONFIG, {_COMMAND: bind, _PARAMETERS: copy}, _ACKNOWLEDGE)
        if code := -struct.unpack_from("16xi", netlink.recv(4096))[0]:
            raise OSError(code, os.strerror(code))

    def read(self) -> Packet | None:
        """The kernel sends one at a time."""
        try:
            message = self._netlink.recv(4096, socket.MSG_DONTWAIT)
        except OSError as error:
            if error.errno in (errno.ENOBUFS, errno.EAGAIN):  # some were dropped, and TCP will send them again
                return None
            raise
        if struct.unpack_from("4xH", message)[0] != _PACKET:
            return None
        attributes = dict(_attributes(message[20:]))
        number, data = int.from_bytes(attributes[_PACKET_HEADER][:4]), attributes[_PAYLOAD]
        if data[0] >> 4 == 4:
            protocol, address, rest = data[9], data[16:20], data[(data[0] & 15) * 4 :]
        else:
            protocol, address, rest = data[6], data[24:40], data[40:]
        target = Host(str(ipaddress.ip_address(address)), int.from_bytes(rest[2:4]))
        return Packet(number, protocol == socket.IPPROTO_TCP, int.from_bytes(rest[:2]), target)

    def release(self, packet: Packet, mark: int = 0) -> None:
        self._send(_VERDICT, {_VERDICT_HEADER: struct.pack("!II", _ACCEPT, packet.id), _MARK: mark.to_bytes(4)})

    def drop(self, packet: Packet) -> None:
        self._send(_VERDICT, {_VERDICT_HEADER: struct.pack("!II", _DROP, packet.id)})

    def _send(self, kind: int, attributes: dict[int, bytes], flags: int = 0) -> None:
        body = bytes(4)  # any family, and queue 0
        for number, value in attributes.items():
            body += struct.pack("HH", 4 + len(value), number) + value + bytes(-len(value) % 4)
        self._netlink.send(struct.pack("IHHII", 16 + len(body), kind, _REQUEST | flags, 0, 0) + body)


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    while len(data) >= 4:
        size, number = struct.unpack_from("HH", data)
        yield number, data[4:size]
        data = data[size + -size % 4 :]
