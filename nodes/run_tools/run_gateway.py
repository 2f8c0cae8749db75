"""The node's ports on a container's loopback: one for OCX's tools, MCP and the proxy, and one for each API.

Only that container can reach them, and they close with the run. So they are its credential, and there is no token.
"""

import json
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote, urlsplit

from ocxlib.errors import CODES, NotAllowed, NotFound, OcxError, status_of
from ocxlib.protocol.hosts import LOOPBACK, Host
from ocxlib.retries import attempt
from ocxlib.sandbox.dialer import Dialer
from ocxlib.sandbox.host_filter import HostFilter
from ocxlib.sandbox.relay import Relay
from ocxlib.tools import mcp
from ocxlib.tools.client import ToolClient

from .api_forwarder import ApiForwarder

PORT = 8471
URL = f"http://127.0.0.1:{PORT}"
PROXY_VARIABLES = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), URL)
_FIRST_API_PORT = 8473
_TOOLS = "/api/v1/tools/"
_OWN_NAMES = ("localhost", "ocx", "0.0.0.0", *LOOPBACK)
_CONNECTIONS = 64
_BODY_BYTES = 16 << 20


def api_variables(apis: Mapping[str, ApiForwarder]) -> dict[str, str]:
    return {
        name: f"http://127.0.0.1:{port}{api.url.raw_path.decode().rstrip('/')}"
        for port, (name, api) in enumerate(apis.items(), _FIRST_API_PORT)
    }


class RunGateway:
    def __init__(self, host_filter: HostFilter, client: ToolClient | None, apis: Mapping[str, ApiForwarder]) -> None:
        self.host_filter, self.client = host_filter, client
        self.apis = dict(enumerate(apis.values(), _FIRST_API_PORT))
        self.ports = {f"{host}:{port}": port for host in ("127.0.0.1", "localhost") for port in (PORT, *self.apis)}
        self._over = threading.Event()
        self.relay = Relay(self._over)
        self._listeners: list[socket.socket] = []
        self._room = threading.Semaphore(_CONNECTIONS + len(apis))

    def open(self, dialer: Dialer) -> None:
        self._dialer = dialer
        for port in (PORT, *self.apis):
            self._listeners.append(listener := dialer.listen(port))
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        if not self.host_filter.allowed:  # it has no proxy, so the dialer's process can go
            dialer.close()

    def connect(self, target: str, default_port: int) -> socket.socket:
        """Clients send even `localhost` to a proxy. What listens in the container comes before the node's ports."""
        with suppress(ValueError, OSError):
            name, port = Host.read(target)
            if name in _OWN_NAMES or name.endswith(".localhost"):
                inside = self._dialer.connect(port or default_port, _Request.timeout)
                self.host_filter.unblock(str(Host(name, port or default_port)))  # a client may have waited for it
                return inside
        return self.host_filter.connect(target, default_port)

    def close(self) -> None:
        self._over.set()
        for listener in self._listeners:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
        for api in self.apis.values():
            api.close()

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

    def setup(self) -> None:
        super().setup()
        self._port = self.connection.getsockname()[1]

    def _handle(self) -> None:
        try:
            if self._port != PORT and self.path.startswith("/"):
                self._call_api(self._port, self.path)
                return
            url = urlsplit(f"//{self.path}" if self.command == "CONNECT" else self.path)
            port = self.server.ports.get(url.netloc) if url.netloc else self._port
            path = url._replace(scheme="", netloc="").geturl() or "/"
            if self._port not in (PORT, port):
                raise NotAllowed("This port leads to one API, and is no proxy. Send it only a path.")
            if self.command == "CONNECT":
                self._tunnel(url.netloc, port)
            elif port == PORT:
                self._answer(*self._tool(url.path))
            elif port:  # through the proxy, since the run has hosts too
                self._call_api(port, path)
            else:
                self._forward(url.netloc, path)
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
        self._hang_up()

    def _call_api(self, port: int, path: str) -> None:
        head = [f"{self.command} {path} {self.request_version}", *map(": ".join, self.headers.items()), "", ""]
        self.server.apis[port].serve(self.connection, "\r\n".join(head).encode("latin-1"))
        self._hang_up()

    def _hang_up(self) -> None:
        """Closing with a body unread would reset the connection, and lose the answer."""
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(2)
        while self.connection.recv(1 << 16):
            pass

    def _tunnel(self, target: str, own_port: int | None) -> None:
        if own_port:  # some clients tunnel even plain HTTP
            self._port = own_port
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            self.handle_one_request()
            return
        with self.server.connect(target, 443) as outside:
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
        with self.server.connect(target, 80) as outside:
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
