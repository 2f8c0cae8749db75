"""A node's way to the server, which can be cut."""

import socket
import threading
from contextlib import contextmanager, suppress


class Cable:
    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._cut, self._harmed = set(), set()
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self, *directions):
        """Bytes vanish, and no one is told. With only `answers` cut, calls still have their effect."""
        self._cut = set(directions)
        try:
            yield
        finally:
            self._cut = set()
            while self._harmed:
                _hang_up(self._harmed.pop())

    def _accept(self):
        while True:
            threading.Thread(target=self._join, args=self._listener.accept()[:1], daemon=True).start()

    def _join(self, node):
        with suppress(OSError), node, socket.create_connection(("127.0.0.1", self._port)) as server:
            back = threading.Thread(target=self._carry, args=(server, node, "answers"), daemon=True)
            back.start()
            self._carry(node, server, "calls")
            back.join()

    def _carry(self, source, target, direction):
        harmed = False
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if direction in self._cut:
                    harmed = True
                    self._harmed.add(source)
                elif harmed:
                    break
                else:
                    target.sendall(data)
        _hang_up(target)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
