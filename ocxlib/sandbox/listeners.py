"""Ask the kernel whether anything listens on a port (sock_diag). /proc/net/tcp is far slower to read."""

import socket
import struct

_BY_FAMILY, _DUMP, _LISTENING = 20, 0x301, 1 << 10


def is_listening(diagnostics: socket.socket, port: int) -> bool:
    """In the network namespace where that netlink socket was made, on any address."""
    found = False
    for family in (socket.AF_INET, socket.AF_INET6):
        request = struct.pack("BBxxI", family, socket.IPPROTO_TCP, _LISTENING) + struct.pack("!H46x", port)
        diagnostics.send(struct.pack("IHHII", 16 + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
        answer = b""
        while True:
            answer = answer or diagnostics.recv(1 << 16)
            size, kind = struct.unpack_from("IH", answer)
            if kind != _BY_FAMILY:  # the end, or an error
                break
            found, answer = True, answer[size:]
    return found
