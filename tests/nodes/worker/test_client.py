"""Both ways to the server behave alike."""

import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nodes.worker.roads import Loopback, Remote, Reply


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        refuses = self.path.endswith("refuse")
        body = b"No room." if refuses else self.rfile.read(int(self.headers["Content-Length"]))
        self.close_connection = self.path != "/v1/echo"
        if not self.path.endswith("drop"):
            self.send_response_only(413 if refuses else 200)
            self.send_header("Content-Type", self.headers["Kind"])
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)


class Server(ThreadingHTTPServer):
    def shutdown_request(self, request):
        super().shutdown_request(request)
        self.hung_up.set()


@pytest.fixture
def echo():
    with Server(("127.0.0.1", 0), Echo) as server:
        server.hung_up = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", [Loopback, partial(Remote, is_local=True)], ids=["loopback", "remote"])
def test_files_closed_connections_and_early_refusals(echo, kind, tmp_path):
    road, large = kind(f"http://127.0.0.1:{echo.server_port}/v1/", {"Kind": "text/x"}), tmp_path / "large"
    large.write_bytes(bytes(8 << 20))
    with large.open("rb") as file:
        assert road.post("echo", file, 60).content == large.read_bytes()
    assert road.post("hang-up", b"one", 60) == Reply(200, "text/x", b"one")
    assert echo.hung_up.wait(60)
    assert road.post("echo", b"two", 60).content == b"two"
    with large.open("rb") as file:
        assert road.post("refuse", file, 60).status == 413
    with pytest.raises(OSError, match=r"(?i)closed|disconnected|reset|broken"):
        road.post("drop", b"three", 60)
