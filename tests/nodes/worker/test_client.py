"""A node's client, against a server that misbehaves."""

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nodes.worker.client import Client, TooLarge, Unreachable


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        refuses = self.path.endswith("refuse")
        body = b"No room." if refuses else self.rfile.read(int(self.headers["Content-Length"]))
        self.close_connection = self.path != "/node/v1/echo"
        if not self.path.endswith("drop"):
            self.send_response_only(413 if refuses else 200)
            self.send_header("Content-Type", "text/plain")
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


@pytest.fixture
def client(echo):
    client = Client(f"http://127.0.0.1:{echo.server_port}", "token")
    with closing(client._http):
        yield client


@pytest.fixture
def large(tmp_path):
    (tmp_path / "large").write_bytes(bytes(8 << 20))
    with (tmp_path / "large").open("rb") as file:
        yield file


def test_a_file_is_sent_whole(client, large):
    assert client._post("echo", large, 60) == bytes(8 << 20)


def test_a_connection_that_the_server_closed_is_not_used_again(client, echo):
    assert client._post("hang-up", b"one", 60) == b"one"
    assert echo.hung_up.wait(60)
    assert client._post("echo", b"two", 60) == b"two"


def test_a_refusal_is_read_though_the_body_was_not(client, large):
    with pytest.raises(TooLarge, match="No room"):
        client._post("refuse", large, 60)


def test_a_call_with_no_answer_counts_as_unreachable(client):
    with pytest.raises(Unreachable, match=r"(?i)closed|disconnected|reset|broken"):
        client._post("drop", b"three", 60)
