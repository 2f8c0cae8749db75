"""The node's side of `apis`, between a real client and a real server."""

import base64
import gzip
import json
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
import zlib
from contextlib import ExitStack, closing, suppress

import httpx
import pytest

from nodes.run_tools.api_forwarder import ApiForwarder
from nodes.run_tools.token_meter import TokenMeter
from ocxlib.errors import OcxError
from ocxlib.protocol.apis import Api
from tests.support import free_port, scripted_api, wait_for

KEY = "sk-test-4f9a7c1e0b2d8e63"


@pytest.fixture
def api():
    with scripted_api.serving() as server:
        yield server


@pytest.fixture
def client_of():
    class Handler(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            with suppress(OSError):
                self.server.forwarder.serve(self.connection, b"".join(iter(self.rfile.readline, b"\r\n")) + b"\r\n")

    def client(url, limit=None):
        meter = TokenMeter(limit)
        server = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
        settings = Api(url=url, secret="KEY", header="Authorization", prefix="Bearer ")
        server.forwarder = stack.enter_context(closing(ApiForwarder(settings, f"{KEY}\n", 60, meter)))
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        stack.callback(server.shutdown)
        made = httpx.Client(base_url=f"http://127.0.0.1:{server.server_address[1]}", trust_env=False, timeout=60)
        made.forwarder, made.meter = server.forwarder, meter
        return stack.enter_context(made)

    with ExitStack() as stack:
        yield client


@pytest.mark.parametrize("content", [b"x" * 3_000_000, [b"x" * 1_000_000] * 3], ids=["with a length", "chunked"])
def test_a_request_arrives_as_it_was_sent_but_for_its_key_and_host(api, client_of, content):
    api.script = lambda request: request.answer(b"slow down", 429, Retry_After=1)
    headers = [("authorization", "none"), ("Authorization", "again"), ("Host", "elsewhere"), ("X-Own", "kept")]
    response = client_of(api.url).post("/v1/a%2Fb:c?alt=sse&q=%20", content=content, headers=headers)
    (asked,) = api.asked
    assert asked.path == "/v1/a%2Fb:c?alt=sse&q=%20"
    assert asked.body == b"x" * 3_000_000
    assert asked.headers.get_all("Authorization") == [f"Bearer {KEY}"]
    assert asked.headers.get_all("Host") == [api.url.removeprefix("http://")]
    assert asked.headers["X-Own"] == "kept"
    assert response.status_code == 429
    assert response.headers["Retry-After"] == "1"
    assert response.text == "slow down"


def test_each_event_arrives_before_the_next_is_sent(api, client_of):
    events, received = [b"data: s\n\n", b'data: {"text": "sk"}\r\n\r\n', b"data: [DONE]\n\n"], bytearray()

    def one_by_one():
        for event in events:
            yield event
            wait_for(lambda event=event: received.endswith(event))

    api.script = lambda request: request.answer(one_by_one(), Content_Type="text/event-stream")
    with client_of(api.url).stream("POST", "/") as response:
        for chunk in response.iter_raw():
            received += chunk
    assert received == b"".join(events)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_passed_back_and_not_followed(api, client_of, status):
    with scripted_api.serving() as other:
        api.script = lambda request: request.answer(b"", status, Location=f"{other.url}/?key={KEY}")
        response = client_of(api.url).post("/", content=b"{}")
    assert response.status_code == status
    assert response.headers["Location"] == f"{other.url}/?key=[secret]"
    assert other.asked == []


@pytest.mark.parametrize(
    ("encoding", "pack"), [("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_key_that_the_api_repeats_is_masked(api, client_of, encoding, pack):
    body = pack(f"Bad key {KEY}, or {base64.b64encode(KEY.encode()).decode()}".encode())
    bytewise = (bytes([each]) for each in body)
    api.script = lambda request: request.answer(bytewise, 401, Content_Encoding=encoding, Seen=KEY, **{KEY: "1"})
    response = client_of(api.url).get("/")
    assert response.text.startswith("Bad key [secret], or [secret]")
    assert response.headers["Seen"] == "[secret]"
    assert KEY not in str(response.headers.raw)


def test_an_answer_that_cannot_be_read_is_withheld(api, client_of):
    api.script = lambda request: request.answer(b"unreadable", Content_Encoding="br")
    response = client_of(api.url).get("/", headers={"Accept-Encoding": "br", "Range": "bytes=0-2"})
    assert response.status_code == 502
    assert "not with gzip or deflate" in response.text
    assert api.asked[0].headers["Accept-Encoding"] == "identity"
    assert "Range" not in api.asked[0].headers


def test_an_answer_that_breaks_off_does_not_look_whole(api, client_of):
    api.script = lambda request: request.answer(b"half", **{"Content-Length": 8})
    with pytest.raises(httpx.RemoteProtocolError):
        client_of(api.url).get("/")


def test_answers_without_a_body(api, client_of):
    client = client_of(api.url)
    assert client.head("/").status_code == 200
    assert client.get("/", headers={"Upgrade": "WebSocket"}).status_code == 426
    api.script = lambda request: request.answer(b"", 204)
    assert client.get("/").status_code == 204


def test_an_api_that_is_down_is_named(client_of):
    url = f"http://127.0.0.1:{free_port()}"
    response = client_of(url).get("/")
    assert response.status_code == 502
    assert f"no answer from {url}" in response.json()["error"]["message"]


@pytest.mark.parametrize("begun", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n  {"])
def test_a_request_that_loses_its_answer_leaves_the_run_partly_measured(api, client_of, begun):
    client = client_of(api.url)
    for answer, status in (({"usage": {"input_tokens": 9}}, 200), ({"error": "slow down"}, 429), (b"", 204)):
        api.script = lambda request, answer=answer, status=status: request.answer(answer, status)
        client.post("/")
    assert "unmeasured" not in client.meter.usage
    api.script = lambda request: request.wfile.write(begun)
    with suppress(httpx.RemoteProtocolError):
        client.post("/")
    assert client.meter.usage["unmeasured"] == 1


def test_the_end_of_the_run_hangs_up_on_a_silent_api(api, client_of):
    hung_up = threading.Event()
    api.script = lambda request: request.connection.recv(1) or hung_up.set()
    client = client_of(api.url)
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        wait_for(lambda: api.asked)
        client.forwarder.close()
        assert hung_up.wait(30)


def test_https_goes_through_the_nodes_proxy_and_checks_the_certificate(tmp_path, monkeypatch, client_of):
    certificate, tls = tmp_path / "both.pem", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    made = "req -x509 -newkey ed25519 -nodes -subj /CN=api -addext subjectAltName=DNS:api.test"
    subprocess.run(["openssl", *made.split(), "-keyout", certificate, "-out", certificate], check=True)
    tls.load_cert_chain(certificate)

    def tunnel(request):
        """The proxy is the API too."""
        if request.command != "CONNECT":
            return request.answer(b"secure")
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(ssl.SSLError), tls.wrap_socket(request.connection.dup(), server_side=True) as inner:
            return type(request)(inner, request.client_address, request.server)

    with scripted_api.serving(tunnel) as proxy, scripted_api.serving() as plain:
        for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert "certificate" in client_of("https://api.test").get("/").text
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert client_of("https://api.test").get("/v1").text == "secure"
        assert client_of(plain.url).get("/").status_code == 200
    assert [(each.path, each.headers["Authorization"]) for each in proxy.asked] == [
        *[("api.test:443", None)] * 2,
        ("/v1", f"Bearer {KEY}"),
    ]


@pytest.mark.parametrize("key", ["two\nlines", "pasted\u200bkey"])
def test_a_key_that_fits_no_header_is_refused_without_being_shown(key):
    with pytest.raises(OcxError, match='"KEY" must be one line of ASCII') as refused:
        ApiForwarder(Api(url="http://127.0.0.1:1", secret="KEY", header="Key"), key, 1, TokenMeter(None))
    assert key not in str(refused.value)


USAGE = {"prompt_tokens": 90, "completion_tokens": 10}
TEXT = b'data: {"choices": [{"delta": {"content": "Hi"}}], "usage": null}\n\n'
LAST = b"data: %s\n\n" % json.dumps({"choices": [], "usage": USAGE}).encode()


def test_a_compressed_answer_is_measured_and_the_limit_stops_the_next_request(api, client_of):
    api.script = lambda request: request.answer(
        gzip.compress(json.dumps({"usage": USAGE}).encode()), Content_Encoding="gzip"
    )
    client = client_of(api.url, limit=100)
    assert client.get("/stored").json() == {"usage": USAGE}
    assert client.meter.tokens is None
    assert [client.post("/").status_code for _ in range(3)] == [200, 200, 403]
    assert "more than the 100 tokens" in client.post("/").text
    assert client.meter.tokens.input_tokens == 180
    assert len(api.asked) == 3


@pytest.mark.parametrize("options", [None, {"include_usage": False}, {"include_usage": True}])
def test_a_stream_is_measured_even_if_the_program_asks_for_no_usage(api, client_of, options):
    def stream(request):
        wanted = (json.loads(request.body).get("stream_options") or {}).get("include_usage")
        request.answer(iter([TEXT + LAST[:9], LAST[9:], b"data: [DONE]\n\n"] if wanted else [TEXT]))

    api.script, client = stream, client_of(api.url)
    response = client.post("/v1/chat/completions", json={"stream": True, "model": "é", "stream_options": options})
    assert response.content == TEXT + LAST * bool(options and options["include_usage"]) + b"data: [DONE]\n\n"
    assert json.loads(api.asked[0].body)["model"] == "é"
    assert client.meter.tokens.output_tokens == 10


def test_hanging_up_before_the_usage_hides_nothing(api, client_of):
    gone = threading.Event()

    def stream():
        yield TEXT
        gone.wait(60)
        yield from [TEXT] * 100
        yield LAST

    api.script, client = lambda request: request.answer(stream()), client_of(api.url)
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nHost: a\r\n\r\n")
        connection.recv(1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    gone.set()
    assert wait_for(lambda: client.meter.tokens).input_tokens == 90
