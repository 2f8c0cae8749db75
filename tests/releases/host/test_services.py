"""What passes between a visitor and a service."""

import socket
from contextlib import ExitStack

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support import wait_for
from tests.support.dashboard import visitor, websocket
from tests.support.programs import CGI, WEBSOCKET, service, variables

SERVICE = {"serve": "service", "command": ["python3", "server.py"]}
HOSTS = ("app--demo.localhost", "preview-1.localhost")
BREAKING = r"""
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        lengths = ",".join(self.headers.get_all("Content-Length")).encode()
        size = len(lengths) + (self.path == "/break")
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s" % (size, lengths))

    do_DELETE = do_POST

    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n")
        self.wfile.write(b"a\r\nfirst,row\n\r\n" + b"0\r\n\r\n" * (self.path != "/break"))

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
UNTYPED = r"""
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 8\r\n\r\n<p>Hello")

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
WAITING = """
import http.server, os

waiting = []

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/wait":
            waiting.append(self)
            self.rfile.read()
            waiting.remove(self)
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n%d" % len(waiting))

http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def cookies_set(answer):
    return list(filter(None, answer.headers.get_list("Set-Cookie")))


def test_a_request_is_passed_on_as_it_came_but_for_what_a_visitor_must_not_claim(each_caddy, hosting):
    hosting.serve(service("one"), **SERVICE)
    hosting.preview(service("one"), **SERVICE)
    target, cookie = "/a%2Fb?q=" + "x" * 5000, "big=" + "y" * 9000
    claimed = {"X-Forwarded-For": "1.2.3.4", "X-Forwarded-Host": "a", "X-Forwarded-Proto": "https", "X-Hop": "1"}
    claimed |= {"Forwarded": "for=1.2.3.4", "X-Real-IP": "1.2.3.4", "Connection": "X-Hop, Ocx-Route", "Ocx-Route": "b"}
    claimed |= {"X_Forwarded_For": "1.2.3.4"}
    for host in HOSTS:
        headers = claimed | {"Cookie": f"ocx_session=1;fossil-a=2; {cookie}; ocx_csrf=3"}
        answer = hosting.get(target, "PUT", host, content=b"z" * 1_000_000, headers=headers)
        seen = answer.json()
        assert seen["path"] == target
        assert len(seen["body"]) == 1_000_000
        assert seen["headers"]["Cookie"] == cookie
        assert seen["headers"]["X-Forwarded-For"] == "127.0.0.1"
        assert seen["headers"]["X-Forwarded-Host"] == f"{host}:{hosting.port}"
        assert seen["headers"]["X-Forwarded-Proto"] == "http"
        assert not {"X-Hop", "Forwarded", "X-Real-Ip", "X_forwarded_for", "Via"} & seen["headers"].keys()
        assert cookies_set(answer) == ["theirs=1; Path=/"]
        assert answer.headers["Content-Security-Policy"].endswith(f"http://localhost:{hosting.port}")
        assert ("X-Robots-Tag" in answer.headers) == host.startswith("preview")
    assert cookies_set(hosting.get(host="app.example.test")) == ["theirs=1; Domain=localhost; Path=/"]
    framed = hosting.get(host=HOSTS[1], headers={"Sec-Fetch-Dest": "iframe"})
    assert cookies_set(framed) == ["theirs=1; Path=/; SameSite=None; Secure; Partitioned"]
    assert framed.headers["Referrer-Policy"] == "same-origin"


def test_a_body_in_chunks_arrives_with_its_length_and_an_early_answer_is_not_lost(each_caddy, hosting):
    files = service("one")
    # In one write: a close with unread input discards whatever the service's own socket has not sent yet.
    refuse = r'self.wfile.write(b"HTTP/1.0 401 No\r\nContent-Length: 2\r\n\r\nno")'
    early = f'if self.path == "/early":\n            return {refuse}\n        body = '
    files["server.py"] = files["server.py"].replace("body = ", early, 1)
    hosting.serve(files, **SERVICE)
    hosting.preview(files, **SERVICE)
    for host in HOSTS:
        answer = hosting.get("/a%2Fb?c=%7E", "POST", host, content=iter([b"in ", b"chunks" * 100_000]))
        assert answer.json()["path"] == "/a%2Fb?c=%7E"
        assert answer.json()["body"] == "in " + "chunks" * 100_000
        assert answer.json()["headers"]["Host"] == f"{host}:{hosting.port}"
        assert cookies_set(answer) == ["theirs=1; Path=/"]
    assert {hosting.get("/early", "POST", content=b"x" * 200_000).status_code for _ in range(20)} == {401}
    assert hosting.get("/healthz", headers={"Host": HOSTS[0].upper()}).json()["version"] == "one"


def test_websockets_and_event_streams_pass_and_outlast_another_apps_switch(each_caddy, hosting):
    hosting.serve({"server.py": WEBSOCKET}, **SERVICE)
    hosting.preview({"server.py": WEBSOCKET}, **SERVICE)
    with ExitStack() as opened:
        sockets = [opened.enter_context(websocket(hosting.url(host))) for host in HOSTS]
        for host in HOSTS:
            with visitor() as client, client.stream("GET", f"{hosting.url(host)}/events") as stream:
                assert next(stream.iter_lines()) == "data: first"
        hosting.serve({"index.html": "one"}, "other")
        hosting.serve(service("two"), "other", **SERVICE)
        for each in sockets:
            each.send("still here")
            assert each.recv(60) == "still here"
    with pytest.raises(InvalidStatus, match="502"):
        websocket(f"{hosting.url()}/steal")


def test_a_stream_that_breaks_off_does_not_look_whole(hosting):
    hosting.serve({"server.py": BREAKING}, **SERVICE)
    hosting.preview({"server.py": BREAKING}, **SERVICE)
    for host in HOSTS:
        with visitor() as client:
            assert client.get(hosting.url(host)).text == "first,row\n"
            with pytest.raises(httpx.RemoteProtocolError):
                client.get(f"{hosting.url(host)}/break")


def test_a_short_answer_that_breaks_off_has_its_head_so_that_no_browser_posts_again(each_caddy, hosting):
    hosting.serve({"server.py": BREAKING}, **SERVICE)
    with visitor() as client, client.stream("POST", f"{hosting.url(HOSTS[0])}/break") as answer:
        assert answer.status_code == 200
        with pytest.raises(httpx.RemoteProtocolError):
            answer.read()


def test_a_page_without_a_type_always_gets_one(each_caddy, hosting):
    hosting.serve({"server.py": UNTYPED}, **SERVICE)
    assert {hosting.get().headers.get("Content-Type") for _ in range(10)} == {"text/html; charset=utf-8"}


def test_a_service_hears_that_its_visitor_has_left(each_caddy, hosting):
    hosting.serve({"server.py": WAITING}, **SERVICE)
    with socket.create_connection(("127.0.0.1", hosting.port)) as connection:
        connection.sendall(b"GET /wait HTTP/1.1\r\nHost: app--demo.localhost\r\n\r\n")
        wait_for(lambda: hosting.get().text == "1")
    wait_for(lambda: hosting.get().text == "0")


@pytest.mark.parametrize("rest", [b"\r\n", b"Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n"])
def test_an_empty_post_arrives_with_one_length(each_caddy, hosting, rest):
    hosting.serve({"server.py": BREAKING}, **SERVICE)
    with socket.create_connection(("127.0.0.1", hosting.port)) as connection, connection.makefile("rb") as answer:
        connection.sendall(b"POST / HTTP/1.1\r\nHost: app--demo.localhost\r\nConnection: close\r\n" + rest)
        assert answer.read().endswith(b"\r\n\r\n0")


def test_a_delete_in_chunks_arrives_with_its_length(hosting):
    hosting.serve({"server.py": BREAKING}, **SERVICE)
    with visitor() as client:
        assert client.request("DELETE", hosting.url(HOSTS[0]), content=iter([b"a", b"bc"])).text == "3"


def test_an_upload_that_began_before_a_switch_is_answered_after_the_old_release_has_ended(each_caddy, hosting):
    old = hosting.app_host.host.reconciler.pool.find(hosting.serve(service("one"), **SERVICE))
    with socket.create_connection(("127.0.0.1", hosting.port), 60) as slow:
        slow.sendall(f"POST /write HTTP/1.0\r\nHost: {HOSTS[0]}\r\nContent-Length: 4\r\n\r\nsl".encode())
        hosting.serve(service("two"), **SERVICE)
        wait_for(lambda: old._is_closed)
        slow.sendall(b"ow")
        assert slow.makefile("rb").readline().split()[1] == b"200"
    assert hosting.get().json()["note"] == "slow"


def test_making_an_app_private_closes_its_websockets(hosting):
    hosting.serve({"server.py": WEBSOCKET}, **SERVICE)
    with websocket(hosting.url()) as anonymous:
        hosting.desire("app", private=True)
        with pytest.raises(ConnectionClosed):
            anonymous.recv(30)


def test_idle_streams_and_slow_uploads_hold_no_one_else_up(hosting):
    hosting.serve({"server.py": WEBSOCKET}, **SERVICE)
    hosting.serve({"app.cgi": CGI}, "script", {"app.cgi": "x"}, serve="cgi", command=["./app.cgi"])
    starts = ["GET /events HTTP/1.1\r\nHost: app--demo.localhost\r\n\r\n"]
    starts += ["POST / HTTP/1.1\r\nHost: script--demo.localhost\r\nContent-Length: 99\r\n\r\nslow"]
    with ExitStack() as crowd:
        for start in starts * 100:
            crowd.enter_context(socket.create_connection(("127.0.0.1", hosting.port))).sendall(start.encode())
        assert hosting.get().status_code == 200
        assert variables(hosting.get("/x", host="script--demo.localhost"))["PATH_INFO"] == "/x"
    running = hosting.app_host.host.reconciler.pool.running()
    wait_for(lambda: not any(each.is_busy for each in running), "all to be let go")


def test_the_health_check_sends_the_apps_own_host(hosting):
    files = service("one")
    checking = '400 if self.headers["Host"] not in os.environ["OCX_APP_HOSTS"].split(",") else 500 if sick'
    files["server.py"] = files["server.py"].replace("500 if sick", checking)
    spec = hosting.serve(files, health="/up", **SERVICE)
    assert hosting.status(spec).error == ""
    assert hosting.get(headers={"Host": HOSTS[0]}).json()["env"]["OCX_APP_HOSTS"] == HOSTS[0]
    hosting.desire("app", hosts=("app.example.test", HOSTS[0]))
    assert hosting.get(headers={"Host": "app.example.test"}).status_code == 200


def test_a_program_may_link_to_the_systems_python(hosting):
    files = service("one") | {".venv/bin/python": "/usr/bin/python3"}
    hosting.serve(files, modes={".venv/bin/python": "l"}, serve="service", command=[".venv/bin/python", "server.py"])
    assert hosting.get().json()["version"] == "one"


def test_apps_are_served_again_when_the_app_host_starts_with_nothing_but_its_files(hosting):
    hosting.serve({"index.html": "files"}, "site")
    hosting.serve({"app.cgi": CGI}, "script", {"app.cgi": "x"}, serve="cgi", command=["./app.cgi"])
    hosting.serve(service("one"), **SERVICE)
    hosting.switch(hosting.release(service("two"), **SERVICE), answer=False)
    hosting.restart_host()
    assert variables(hosting.get(host="script--demo.localhost"))["OCX_APP"] == "script"
    assert hosting.get(host="site--demo.localhost").text == "files"
    assert hosting.get().json()["version"] == "two"
