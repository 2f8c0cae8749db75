"""Serve Fossil as inetd would, and give its forms their turn: `http_server.py HOST PORT fossil http REPOSITORY ...`.

An address that begins with /NAME goes to $FOSSIL_HOME/served/NAME.fossil instead, if there is one.

A form does not wait for Fossil's write lock, and fails with "database is locked" if it meets a write of OCX's.
So the two take turns, by a lock for each repository. It also does Fossil's side of the one sign-in, as
core/accounts/fossil_sessions.py describes.

This file is run by its path, and needs only Python's standard library.
"""

import fcntl
import os
import re
import socket
import socketserver
import subprocess
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

OTHERS = "served"
TICKETS, TICKET_PATH, TICKET_SECONDS = "tickets", "/.ocx/enter/", 60
DASHBOARD_URL = "dashboard-url"
TURN_SECONDS = 20
_RETRY_SECONDS = 12
SIGNED_IN, JUST_ASKED = "ocx_fossil", "ocx_fossil_asked"
_TICKET = re.compile(rb"GET %s([0-9a-f]{64}) " % re.escape(TICKET_PATH.encode()))
_SIGN_IN_PAGE = re.compile(rb"(GET|POST) ((?:/[\w.-]+)?/(login|logout)(?:\?\S*)?) .*?\r\n\r\n", re.DOTALL)
_SIGNED_IN = re.compile(rb"\r\n(?i:cookie):[^\r]*\b%s=(\w+)" % SIGNED_IN.encode())
_SIGNED_OUT = re.compile(rb"\r\nSet-Cookie: fossil-\w+=(?:null)?;")
_EXPIRED = b"HTTP/1.0 403 Forbidden\r\nContent-Type: text/plain\r\n\r\nThis link has expired. Open the dashboard again."
_FOLDER = re.compile(rb"[A-Z]+ /+([\w-]+)(?:\.fossil)?[/? ]")
_FIRST_BYTES = 128
# Only those that are quick for anyone. A wrong password at /login, for one, takes a second.
_FORMS = rb"forume[12]|forumpost_\w+|forumajax_save|tktnew|tktedit|wikiajax/save|wikiappend|technoteedit"
_FORMS += rb"|attachadd(?:_ajax_post)?|ci_edit|chat-send"
_FORM = re.compile(rb"POST (?!(?:/[\w.-]+)?/ext/)(?:/[\w.-]+)?/(?:%s)[/? ].*?\r\n\r\n" % _FORMS, re.DOTALL)
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,7})\r\n", re.IGNORECASE)
# Both as in `fossil server`.
_SECONDS = 600
_MOST_CONNECTIONS = 1000


def turn_file(home: str | os.PathLike[str], repository: str | os.PathLike[str]) -> Path:
    """A form locks it alone. OCX's own requests wait for Fossil's lock, so they share it among themselves."""
    return Path(home, f"{Path(repository).resolve().name}.turn")


@contextmanager
def _turn(repository: str) -> Iterator[None]:
    """A form that has waited too long tries its luck. If the lock comes after the file is closed, it is freed."""
    with turn_file(os.environ["FOSSIL_HOME"], repository).open("ab") as file:
        waiter = threading.Thread(target=fcntl.flock, args=(file, fcntl.LOCK_EX), daemon=True)
        waiter.start()
        waiter.join(TURN_SECONDS)
        yield


def _met_a_write(answer: bytes) -> bool:
    """One that takes no turn, such as a person's push or Fossil's backoffice. The form has then stored nothing."""
    head, _, body = answer.partition(b"\r\n\r\n")
    if not re.match(rb"\S+ [45]", head):
        return False
    return b"database is locked" in (zlib.decompress(body, wbits=31) if b"Content-Encoding: gzip" in head else body)


def _redeem(ticket: str) -> bytes:
    """A ticket names a file with the whole answer. Only the request that deletes it gets that."""
    path = Path(os.environ["FOSSIL_HOME"], TICKETS, ticket)
    with suppress(FileNotFoundError):
        answer, age = path.read_bytes(), time.time() - path.stat().st_mtime
        path.unlink()
        if age < TICKET_SECONDS:
            return answer
    return _EXPIRED


class _Request(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        command = [*sys.argv[3:], "--ipaddr", self.client_address[0]]
        with suppress(OSError, subprocess.TimeoutExpired):
            self.request.settimeout(_SECONDS)
            start, others = self._peek(), f"{os.environ['FOSSIL_HOME']}/{OTHERS}"
            repository = command[2]
            if (named := _FOLDER.match(start)) and os.path.lexists(link := f"{others}/{named[1].decode()}.fossil"):
                command[2], repository = others, link
            if ticket := _TICKET.match(start):
                self._answer(start, _redeem(ticket[1].decode()))
            elif (head := _FORM.match(start)) and (length := _LENGTH.search(head[0])):
                self._pass_form(command, repository, head.end() + int(length[1]))
            elif start and not self._ask_dashboard(command, start):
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

    def _answer(self, start: bytes, answer: bytes) -> None:
        self.request.recv(len(start))  # closing with unread bytes would reset the connection
        self.request.sendall(answer)

    def _ask_dashboard(self, command: list[str], start: bytes) -> bool:
        """Takes Fossil's Login and Logout there, for a browser that is signed in there. False for all else."""
        if not (head := _SIGN_IN_PAGE.match(start)) or not (proof := _SIGNED_IN.search(head[0])):
            return False
        try:
            dashboard = Path(os.environ["FOSSIL_HOME"], DASHBOARD_URL).read_bytes()
        except FileNotFoundError:
            return False
        if head[1] == b"POST" and (length := _LENGTH.search(head[0])):
            with self.request.makefile("rb") as stream:
                request = stream.read(head.end() + int(length[1]))
            answer = subprocess.run(command, input=request, stdout=subprocess.PIPE, timeout=_SECONDS).stdout
            if _SIGNED_OUT.search(answer.partition(b"\r\n\r\n")[0]):
                onward = b"\r\nLocation: %s/sign-out/fossil/?proof=%s" % (dashboard, proof[1])
                answer = re.sub(rb"\r\nLocation: [^\r]*", lambda _: onward, answer, count=1)
            self.request.sendall(answer)
        elif (head[1], head[3]) == (b"GET", b"login") and JUST_ASKED.encode() not in head[0]:
            to = b"%s/sign-in/fossil/?from=%s" % (dashboard, quote(head[2], safe="").encode())
            self._answer(start, b"HTTP/1.0 302 Found\r\nLocation: %s\r\nCache-Control: no-store\r\n\r\n" % to)
        else:
            return False
        return True

    def _pass_form(self, command: list[str], repository: str, size: int) -> None:
        """Both ways through memory, so that a slow client holds up no one."""
        with self.request.makefile("rb") as stream:
            request = stream.read(size)
        if len(request) < size:
            return
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            with _turn(repository):
                answer = subprocess.run(command, input=request, stdout=subprocess.PIPE, timeout=_SECONDS).stdout
            if not _met_a_write(answer) or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        self.request.sendall(answer)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def verify_request(self, *_: object) -> bool:
        return threading.active_count() <= _MOST_CONNECTIONS


if __name__ == "__main__":
    Path(os.environ["FOSSIL_HOME"], TICKETS).mkdir(0o700, exist_ok=True)
    _Server((sys.argv[1], int(sys.argv[2])), _Request).serve_forever(poll_interval=3600)
