"""Servers for test_network.py, inside one of its network namespaces: far_hosts.py LOG ADDRESS PORT...

Each port says where it was reached, and then echoes. Port 53 is DNS, and 3128 first answers as a proxy.
The log has each connection and each query.
"""

import ipaddress
import socket
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path

ADDRESSES = {
    "mail.example.org": ["11.0.0.1"],
    "a.b.example.org": ["11.0.0.1"],
    "example.org": ["11.0.0.2"],
    "other.test": ["11.0.0.2"],
    "six.example.org": ["2a00:1::1"],
    "private.example.org": ["192.0.2.2"],
    "loopback.example.org": ["127.0.0.1"],
    "link.example.org": ["169.254.7.7"],
    "mixed.example.org": ["192.0.2.2", "11.0.0.1"],
}


def note(line):
    with Path(sys.argv[1]).open("a") as log:
        print(line, file=log)


def echo(connection):
    with connection, suppress(OSError):
        address, port, *_ = connection.getsockname()
        reached = f"{address.removeprefix('::ffff:')} {port}"
        if port == 3128:
            head = connection.recv(1 << 16).decode()
            reached = f"proxy {head.split()[1]}" + " with login" * ("Basic bm9kZTpwQHNz" in head)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            connection.recv(1)  # in TLS the client speaks first
        note(reached)
        connection.sendall(f"220 {reached}\r\n".encode())
        while chunk := connection.recv(1 << 16):
            connection.sendall(chunk)


def accept(listener):
    while True:
        threading.Thread(target=echo, args=(listener.accept()[0],)).start()


def resolve(server):
    while True:
        query, sender = server.recvfrom(512)
        labels, end = [], 12
        while query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]].decode())
            end += 1 + query[end]
        name, kind = ".".join(labels), query[end + 2]
        note(f"DNS {name}")
        packed = [ipaddress.ip_address(each).packed for each in ADDRESSES.get(name, [])]
        found = [b"\5hello"] if kind == 16 else [each for each in packed if len(each) == {1: 4, 28: 16}.get(kind)]
        head = query[:2] + struct.pack("!5H", 0x8180 if packed else 0x8183, 1, len(found), 0, 0) + query[12 : end + 5]
        records = (struct.pack("!HHHIH", 0xC00C, kind, 1, 60, len(each)) + each for each in found)
        server.sendto(head + b"".join(records), sender)


if __name__ == "__main__":
    address = sys.argv[2]
    for port in map(int, sys.argv[3:]):
        if port == 53:
            server = socket.socket(type=socket.SOCK_DGRAM)
            server.bind(("", port))
            threading.Thread(target=resolve, args=(server,)).start()
        else:
            both = {"family": socket.AF_INET6, "dualstack_ipv6": True} if address == "::" else {}
            threading.Thread(target=accept, args=(socket.create_server((address, port), backlog=512, **both),)).start()
    print(flush=True)
