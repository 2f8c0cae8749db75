"""Serve Fossil as inetd would, and give its forms their turn: `http_server.py HOST PORT fossil http REPOSITORY ...`.

An address that begins with /NAME goes to $FOSSIL_HOME/served/NAME.fossil instead, if there is one.

A form does not wait for Fossil's write lock, and fails with "database is locked" if it meets a write of OCX's.
So the two take turns. This file is run by its path, and needs only Python's standard library.
"""

import fcntl
import os
import re
import socket
import socketserver
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

OTHERS = "served"
_FOLDER = re.compile(rb"[A-Z]+ /+([\w-]+)(?:\.fossil)?[/? ]")
_FIRST_BYTES = 128
# Only those that are quick for anyone. A wrong password at /login, for one, takes a second.
_FORMS = rb"forume[12]|forumpost_\w+|tktnew|tktedit|wikiajax/save|wikiappend|technoteedit|attachadd|ci_edit|chat-send"
_FORM = re.compile(rb"POST (?!(?:/[\w.-]+)?/ext/)(?:/[\w.-]+)?/(?:%s)[/? ].*?\r\n\r\n" % _FORMS, re.DOTALL)
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,7})\r\n", re.IGNORECASE)
# Both as in `fossil server`.
_SECONDS = 600
_MOST_CONNECTIONS = 1000


@contextmanager
def turn(home: str | os.PathLike[str], *, alone: bool) -> Iterator[None]:
    """A form goes alone. OCX's own requests wait for Fossil's lock, so they need only keep out of a form's way."""
    folder = os.open(home, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
    finally:
        os.close(folder)


class _Request(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        command = [*sys.argv[3:], "--ipaddr", self.client_address[0]]
        with suppress(OSError, subprocess.TimeoutExpired):
            self.request.settimeout(_SECONDS)
            start, others = self._peek(), f"{os.environ['FOSSIL_HOME']}/{OTHERS}"
            if (named := _FOLDER.match(start)) and os.path.lexists(f"{others}/{named[1].decode()}.fossil"):
                command[2] = others
            if (head := _FORM.match(start)) and (length := _LENGTH.search(head[0])):
                self._pass_form(command, head.end() + int(length[1]))
            elif start:
                self.request.settimeout(None)
                subprocess.run(command, stdin=self.request, stdout=self.request, timeout=_SECONDS)

    def _peek(self) -> bytes:
        """What has come, once that is enough to tell the project."""
        start = self.request.recv(1 << 16, socket.MSG_PEEK)
        while start and b"\n" not in start and (size := len(start)) < _FIRST_BYTES:
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size + 1)
            start = self.request.recv(1 << 16, socket.MSG_PEEK)
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
            if len(start) == size:  # the client has left
                return b""
        return bytes(start)

    def _pass_form(self, command: list[str], size: int) -> None:
        """Both ways through memory, so that a slow client holds up no one."""
        with self.request.makefile("rb") as stream:
            request = stream.read(size)
        if len(request) == size:
            with turn(os.environ["FOSSIL_HOME"], alone=True):
                answer = subprocess.run(command, input=request, stdout=subprocess.PIPE, timeout=_SECONDS).stdout
            self.request.sendall(answer)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def verify_request(self, *_: object) -> bool:
        return threading.active_count() <= _MOST_CONNECTIONS


if __name__ == "__main__":
    _Server((sys.argv[1], int(sys.argv[2])), _Request).serve_forever(poll_interval=3600)
