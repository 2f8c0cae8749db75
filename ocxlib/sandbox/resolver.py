"""A container's DNS. No query is passed on as it came, and the node looks up only the names that are listed."""

import ctypes
import ipaddress
import re
import socket
import struct
from contextlib import suppress

from ocxlib.errors import NotAllowed
from ocxlib.protocol.hosts import LOOPBACK

from .host_filter import NODE_ADDRESS, NODE_NAME, HostFilter

_OK, _FAILED, _NO_SUCH_NAME = 0, 2, 3
_VERSIONS = {1: 4, 28: 6}  # A and AAAA
_LOOKED_UP = (15, 16, 33)  # MX, TXT and SRV
_INTERNET = 1
_SECONDS_TO_LIVE = 30
_MOST_ADDRESSES = 8  # so many fit in 512 bytes, after the longest name
_LABEL = re.compile(rb"[\w-]{1,63}")


def answer(query: bytes, host_filter: HostFilter) -> bytes | None:
    """None if it is no query."""
    labels, end = [], 12
    while end < len(query) and (size := query[end]):
        labels.append(query[end + 1 : end + 1 + size])
        end += 1 + size
    if len(query) < end + 5 or end > 12 + 254 or query[2] & 0xF8:
        return None
    question, kind = query[12 : end + 5], int.from_bytes(query[end + 1 : end + 3])

    def reply(code: int, records: list[bytes]) -> bytes:
        flags = 0x8080 | (query[2] & 1) << 8 | code
        return query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0) + question + b"".join(records)

    name = b".".join(labels).decode("latin-1").lower()
    # Many programs ask for the name of an address, and go on without one.
    if not labels or not all(map(_LABEL.fullmatch, labels)) or name.endswith((".in-addr.arpa", ".ip6.arpa")):
        return reply(_NO_SUCH_NAME, [])
    try:
        if own := _own_addresses(name):
            return reply(_OK, _records(kind, own))
        if kind in _VERSIONS:
            return reply(_OK, _records(kind, host_filter.resolve(name)))
        host_filter.require_name(name)
        if kind in _LOOKED_UP and (found := _look_up(name, kind)):
            return query[:2] + found[2:12] + question + found[12 + len(question) :]
        return reply(_OK, [])
    except NotAllowed:
        return reply(_NO_SUCH_NAME, [])
    except OSError as error:
        return reply(_NO_SUCH_NAME if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else _FAILED, [])


def _own_addresses(name: str) -> list[str]:
    if name in ("ocx", "localhost") or name.endswith(".localhost"):
        return list(LOOPBACK)
    return [NODE_ADDRESS] if name == NODE_NAME else []


def _records(kind: int, addresses: list[str]) -> list[bytes]:
    packed = [each.packed for each in map(ipaddress.ip_address, addresses) if each.version == _VERSIONS.get(kind)]
    # 0xC00C points at the name in the question.
    heads = (struct.pack("!HHHIH", 0xC00C, kind, _INTERNET, _SECONDS_TO_LIVE, len(each)) + each for each in packed)
    return list(heads)[:_MOST_ADDRESSES]


def _look_up(name: str, kind: int) -> bytes:
    """The whole answer of the node's own resolver, or nothing."""
    room = ctypes.create_string_buffer(8192)
    with suppress(AttributeError):  # before glibc 2.34 it was in another library
        size = ctypes.CDLL(None).res_query(name.encode(), _INTERNET, kind, room, len(room))
        return room.raw[:size] if 0 < size <= len(room) else b""
    return b""
