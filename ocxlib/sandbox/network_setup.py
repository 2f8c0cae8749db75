"""Set up a container's network namespace before its program starts: network_setup.py INIT STEPS.

STEPS is JSON: for each family of addresses, the commands to run there and their input. Standard input is a socket, and
gets the sockets that the node will serve. They stay in the namespace where they were made.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import time

PORT = 8472
_NS_GET_USERNS, _GET_FLAGS, _NETFILTER, _DIAGNOSTICS = 0xB701, 0x8913, 12, 4
_CAPABILITY_VERSION, _NET_ADMIN, _NET_RAW, _AMBIENT, _RAISE = 0x20080522, 12, 13, 47, 2
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _join(init: str) -> None:
    network = os.open(f"/proc/{init}/ns/net", os.O_RDONLY)
    if os.path.samestat(os.fstat(network), os.stat("/proc/self/ns/net")):
        sys.exit("The container has no network namespace of its own")
    owner = fcntl.ioctl(network, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):  # Docker makes no user namespace
        _checked(_libc.setns(owner, 0))
    _checked(_libc.setns(network, 0))


def _pass_on_capabilities() -> None:
    """This process is not that namespace's root, so the programs that it starts would have none."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, sets))
    sets[2] |= 1 << _NET_ADMIN | 1 << _NET_RAW  # the inheritable set
    _checked(_libc.capset(header, sets))
    for capability in (_NET_ADMIN, _NET_RAW):
        _checked(_libc.prctl(_AMBIENT, _RAISE, capability, 0, 0))


def _wait_for_loopback(init: str) -> None:
    """bubblewrap is still at work, and fails if someone else has brought it up."""
    with socket.socket() as any_socket:
        while not struct.unpack_from("16xH", fcntl.ioctl(any_socket, _GET_FLAGS, struct.pack("40s", b"lo")))[0] & 1:
            os.stat(f"/proc/{init}/ns/net")  # raises once the container has ended
            time.sleep(0.001)


def _listener(family: socket.AddressFamily, address: str) -> socket.socket:
    return socket.create_server((address, PORT), family=family, backlog=1024)


def main(init: str, steps: dict[str, list[tuple[list[str], str]]]) -> None:
    _join(init)
    _pass_on_capabilities()
    _wait_for_loopback(init)
    queries = socket.socket(type=socket.SOCK_DGRAM)
    queries.bind(("127.0.0.1", PORT))
    made = [socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, each) for each in (_NETFILTER, _DIAGNOSTICS)]
    made += [queries, _listener(socket.AF_INET, "127.0.0.1")]
    try:
        made.append(_listener(socket.AF_INET6, "::1"))
    except OSError:  # a host without IPv6
        del steps["6"]
    for command, text in (step for family in steps.values() for step in family):
        if (done := subprocess.run(command, input=text, text=True, capture_output=True)).returncode:
            sys.exit(f"{os.path.basename(command[0])} failed: {done.stderr}")
    socket.send_fds(socket.socket(fileno=0), [b"."], [each.fileno() for each in made])


if __name__ == "__main__":
    try:
        main(sys.argv[1], json.loads(sys.argv[2]))
    except OSError as error:
        sys.exit(f"The container's network cannot be joined: {error.strerror}")
