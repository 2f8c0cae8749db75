"""An API on loopback, which records each request and answers as a test says."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
            self.body += self.rfile.read(size + 2)[:size]
        self.close_connection = True
        self.server.asked.append(self)
        with suppress(ConnectionError):
            self.server.script(self)

    do_POST = do_HEAD = do_CONNECT = do_GET

    def answer(self, body, status=200, **headers):
        """`body` is an object for JSON, bytes, or an iterator of bytes that are sent as they come."""
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        framing = {"Content-Length": len(body)} if isinstance(body, bytes) else {"Transfer-Encoding": "chunked"}
        self.send_response(status)
        for name, value in (framing | headers | {"Connection": "close"}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body * (self.command != "HEAD"))
            return
        for part in body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n")


@contextmanager
def serving(script=lambda request: request.answer({}), tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.asked, server.script = [], script
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
