"""Reach a port inside a container that has no network but its own loopback.

A socket stays in the network namespace where it was made. So a helper process joins the container's namespace and
hands out fresh sockets, and nothing has to be added to the container. This file is also that helper's program.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import socket
import subprocess
import sys
import threading

LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
"""A program that listens on "localhost" may have taken either."""
_NS_GET_USERNS = 0xB701


def _hand_out_sockets(container: str) -> None:
    network = os.open(f"/proc/{container}/ns/net", os.O_RDONLY)
    # Joining the user namespace that owns it gives the right to join it. Only a process with one thread may.
    for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
        if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
            sys.exit(f"Cannot join the container's network: {os.strerror(ctypes.get_errno())}")
    with socket.socket(fileno=0) as control, contextlib.suppress(ConnectionError):
        while family := control.recv(1):
            try:
                fresh = socket.socket(family[0])
            except OSError:  # a kernel without IPv6
                control.send(b".")
                continue
            with fresh:
                socket.send_fds(control, [b"."], [fresh.fileno()])


class Dialer:
    def __init__(self, control: socket.socket, helper: "subprocess.Popen[bytes] | None" = None) -> None:
        """An image's init hands out sockets itself."""
        self._control, self._helper, self._guard = control, helper, threading.Lock()

    @classmethod
    def joining(cls, init: int) -> "Dialer":
        control, theirs = socket.socketpair()
        with theirs:
            return cls(control, subprocess.Popen([sys.executable, "-IS", __file__, str(init)], stdin=theirs.fileno()))

    def connect(self, port: int, seconds: float) -> socket.socket:
        """Raises OSError."""
        for family, address in LOOPBACKS:
            if connection := self.fresh(family):
                connection.settimeout(seconds)
                if connection.connect_ex((address, port)) == 0:
                    return connection
                connection.close()
        raise ConnectionRefusedError(f"nothing listens on port {port}")

    def listen(self, port: int) -> socket.socket:
        if not (listener := self.fresh(socket.AF_INET)):
            raise ConnectionError(errno.ENOTCONN, "the container's network cannot be joined")
        listener.bind(("", port))  # its loopback may not be up yet, and it has no other address
        listener.listen(128)
        return listener

    def fresh(self, family: int) -> socket.socket | None:
        with self._guard:
            self._control.send(bytes([family]))
            descriptors = socket.recv_fds(self._control, 1, 1)[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return socket.socket(fileno=descriptors[0]) if descriptors else None

    def close(self) -> None:
        with self._guard:
            self._control.close()
        if self._helper:
            self._helper.wait()


if __name__ == "__main__":
    with contextlib.suppress(FileNotFoundError, PermissionError):  # the container has ended already
        _hand_out_sockets(sys.argv[1])
