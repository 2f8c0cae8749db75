"""Programs for the tests' apps."""

SERVICE = """
import json, os, pathlib, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

data = pathlib.Path(os.environ["OCX_APP_DATA"])
version = pathlib.Path("version").read_text()
print("started", version, os.environ.get("TOKEN"))
sick = False

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        global sick
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/crash":
            os._exit(3)
        if self.path == "/hints":
            self.send_response_only(103)
            self.end_headers()
        sick = sick or self.path == "/sicken"
        if self.path == "/write":
            (data / "note").write_bytes(body)
        self.send_response(500 if sick or (data / f"refuse-{version}").exists() else 200)
        self.send_header("X-Frame-Options", "DENY")
        for cookie in ("theirs=1; Domain=localhost; Path=/", "ocx_session=stolen", "fossil-1=stolen"):
            self.send_header("Set-Cookie", cookie)
        self.end_headers()
        if self.path == "/slow":
            self.wfile.write(b" ")
            while not (data / "go").exists():
                time.sleep(0.02)
        note = (data / "note").read_text() if (data / "note").exists() else None
        seen = {"method": self.command, "path": self.path, "body": body.decode(), "headers": dict(self.headers)}
        self.wfile.write(json.dumps({"version": version, "note": note, "env": dict(os.environ), **seen}).encode())
    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass

ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""

CGI = r"""#!/bin/sh
case "$PATH_INFO" in
  /teapot) printf 'Status: 418 Tea\r\nContent-Type: text/plain\r\nX-Own: yes\r\n\r\nshort and stout' ;;
  /away) printf 'Location: https://example.org/\n\n' ;;
  /inner) printf 'Location: %s/teapot\n\n' "$SCRIPT_NAME" ;;
  /loop) printf 'Location: /loop\n\n' ;;
  /headless) echo 'no header'; echo 'it went wrong' >&2; exit 4 ;;
  /hang) sleep 900 ;;
  /count) echo >>"$OCX_APP_DATA/count"; printf 'Content-Type: text/plain\n\n'; wc -l <"$OCX_APP_DATA/count" ;;
  /touch) printf 'Content-Type: text/plain\n\n'; touch new 2>&1 ;;
  *) printf 'Content-Type: application/octet-stream\n\n'; env; printf 'BODY='; cat ;;
esac
"""


def service(version):
    return {"server.py": SERVICE, "version": version}


def variables(response):
    assert response.status_code == 200, response.text
    return dict(line.split("=", 1) for line in response.text.splitlines())


WEBSOCKET = r"""
import base64, hashlib, os, pathlib, socketserver

class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        lines = list(iter(lambda: self.rfile.readline().decode().strip(), ""))
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        if "/events" in "".join(lines[:1]):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n\n")
            self.rfile.read(1)
        elif "sec-websocket-key" not in headers:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        else:
            cookie = b"ocx_session" if "/steal" in lines[0] else b"own"
            proof = hashlib.sha1(headers["sec-websocket-key"].encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11")
            self.wfile.write(b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                b"Set-Cookie: %s=1\r\nSec-WebSocket-Accept: %s\r\n\r\n" % (cookie, base64.b64encode(proof.digest())))
            while (head := self.rfile.read(6))[:1] == b"\x81":
                text = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(self.rfile.read(head[1] & 127)))
                self.wfile.write(bytes([0x81, len(text)]) + text)

socketserver.ThreadingTCPServer.request_queue_size = 256
socketserver.ThreadingTCPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
"""It sends each short message back."""
