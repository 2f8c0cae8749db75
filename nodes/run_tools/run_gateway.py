"""The one port on a container's loopback: OCX's tools, MCP, and the proxy.

Only that container can reach it, and it closes with the run. So it is the run's credential, and there is no token.
"""

import json
import socket
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote, urlsplit

from ocxlib.errors import CODES, NotAllowed, NotFound, OcxError, status_of
from ocxlib.retries import attempt
from ocxlib.sandbox.dialer import Dialer
from ocxlib.sandbox.host_filter import HostFilter
from ocxlib.sandbox.relay import Relay
from ocxlib.tools import mcp
from ocxlib.tools.client import ToolClient

PORT = 8471
URL = f"http://127.0.0.1:{PORT}"
PROXY_VARIABLES = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), URL)
_TOOLS = "/api/v1/tools/"
_CONNECTIONS = 64
_BODY_BYTES = 16 << 20


class RunGateway:
    def __init__(self, host_filter: HostFilter, client: ToolClient | None = None) -> None:
        self.host_filter, self.client = host_filter, client
        self._over = threading.Event()
        self.relay = Relay(self._over)
        self._listener: socket.socket | None = None
        self._room = threading.Semaphore(_CONNECTIONS)

    def open(self, dialer: Dialer) -> None:
        with closing(dialer):
            self._listener = dialer.listen(PORT)
        threading.Thread(target=self._accept, args=(self._listener,), daemon=True).start()

    def close(self) -> None:
        self._over.set()
        if self._listener:
            with suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        with listener, suppress(OSError):
            while self._room.acquire():  # further connections wait in the kernel's queue
                threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        def handle() -> None:
            with suppress(OSError):
                _Request(connection, ("", 0), self)  # type: ignore[arg-type]

        with connection:
            attempt(handle)
        self._room.release()


class _Request(BaseHTTPRequestHandler):
    server: Any
    timeout, rbufsize = 120, 0  # unbuffered, so that what follows the headers is still in the socket

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self._handle

    def log_message(self, *_: object) -> None:
        pass

    def _handle(self) -> None:
        try:
            url = urlsplit(f"//{self.path}" if self.command == "CONNECT" else self.path)
            is_ours = url.netloc in ("", f"127.0.0.1:{PORT}", f"localhost:{PORT}")
            if self.command == "CONNECT":
                self._tunnel(url.netloc, is_ours)
            elif is_ours:
                self._answer(*self._tool(url.path))
            else:
                self._forward(url.netloc, url._replace(scheme="", netloc="").geturl() or "/")
        except (OcxError, ValueError, RecursionError) as error:
            status = status_of(error) if isinstance(error, OcxError) else 400
            self._answer(status, {"code": CODES[status], "detail": str(error)})

    def _answer(self, status: int, body: object) -> None:
        content = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)
        # Closing with a body unread would reset the connection, and lose this answer.
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(2)
        while self.connection.recv(1 << 16):
            pass

    def _tunnel(self, target: str, is_ours: bool) -> None:
        if is_ours:  # some clients tunnel even plain HTTP
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            self.handle_one_request()
            return
        with self.server.host_filter.connect(target, 443) as outside:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            self.server.relay.join(self.connection, outside)

    def _forward(self, target: str, path: str) -> None:
        dropped = ("host", "connection", "proxy-connection", "proxy-authorization")
        headers = [f"{name}: {value}" for name, value in self.headers.items() if name.lower() not in dropped]
        head = [
            f"{self.command} {path} {self.request_version}",
            f"Host: {target}",
            "Connection: close",
            *headers,
            "",
            "",
        ]
        with self.server.host_filter.connect(target, 80) as outside:
            outside.sendall("\r\n".join(head).encode("latin-1"))
            self.server.relay.join(self.connection, outside)

    def _tool(self, path: str) -> tuple[int, object]:
        client: ToolClient | None = self.server.client
        if not client:
            raise NotAllowed('This run has no credential. An admin can give its pattern a "user".')
        if path.rstrip("/") == "/mcp":
            if self.command != "POST":
                return 405, {"code": CODES[405], "detail": "Send a POST."}
            answer = mcp.answer(client, self._body())
            return 200 if answer else 202, answer
        if path == _TOOLS:
            return 200, client.describe()
        if self.command != "POST" or not path.startswith(_TOOLS):
            raise NotFound(f"There is only /mcp, GET {_TOOLS} and POST {_TOOLS}NAME/ here.")
        return 200, client.call(unquote(path.removeprefix(_TOOLS).rstrip("/")), self._body())

    def _body(self) -> Any:
        size, body = int(self.headers.get("Content-Length") or 0), bytearray()
        if size > _BODY_BYTES or "Transfer-Encoding" in self.headers:
            raise OcxError(f"Send at most {_BODY_BYTES >> 20} MiB, with a Content-Length.")
        while len(body) < size and (chunk := self.rfile.read(size - len(body))):
            body += chunk
        try:
            return json.loads(body) if body.strip() else {}
        except ValueError as error:
            raise OcxError(f"The body is not JSON ({error}). Send an object, such as {{}}.") from error
