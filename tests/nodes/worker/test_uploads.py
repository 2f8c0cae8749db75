"""A job's artifacts, through a proxy that drops large bodies."""

import json
import secrets
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nodes import wire
from nodes.worker.client import Client, Unreachable
from nodes.worker.spool import SpoolEntry
from ocxlib.protocol.messages import Ended


class Proxy(BaseHTTPRequestHandler):
    def do_POST(self):
        name, body = self.path.rpartition("/")[2], self.rfile.read(int(self.headers["Content-Length"]))
        if name.startswith("artifacts") or self.server.is_down:
            return
        if name == "finish":
            self.server.ended = json.loads(body)["ended"]
        answer = wire.Progress(stop=self.server.stop).model_dump_json().encode() if name == "log" else b"null"
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(answer)


@pytest.fixture
def proxy():
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.is_down, server.stop, server.ended = False, "", None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def is_reported(proxy, tmp_path):
    lease_id = wire.LeaseId(project="demo", run="0" * 64, claim=secrets.token_hex(16))
    entry, lock = SpoolEntry.create(tmp_path, lease_id)
    entry.artifacts.write_bytes(b"large")
    entry.keep(wire.Result(lease_id=lease_id, ended=Ended(run=lease_id.run, outcome="succeeded", artifacts="a" * 64)))
    client = Client(f"http://127.0.0.1:{proxy.server_port}", "token")

    def report():
        try:
            entry.report(client, "")
        except Unreachable:
            return False
        return True

    with lock, closing(client._http):
        yield report


def test_an_upload_that_is_always_dropped_fails_its_job_but_an_outage_does_not(proxy, is_reported):
    proxy.is_down = True
    assert not any(is_reported() for _ in range(30))
    proxy.is_down = False
    assert [is_reported() for _ in range(20)] == [False] * 19 + [True]
    assert (proxy.ended["outcome"], proxy.ended.get("artifacts")) == ("failed", None)
    assert "could not be uploaded" in proxy.ended["note"]


def test_a_stop_ends_the_tries(proxy, is_reported):
    assert not is_reported()
    proxy.stop = "Stopped by dev."
    assert is_reported()
