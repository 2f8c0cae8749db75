"""A scripted OpenAI-compatible endpoint, which also stands in for a web site, a SearXNG and a transcriber."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _as_drafted(request):
    """A Synthesizer that does as it is told."""
    draft, review = re.search(r"Draft:\n(.*)\n\nReview:\n(.*)", request["messages"][-1]["content"], re.DOTALL).groups()
    return " ".join(line for line in draft.splitlines() if line not in review)


_USUAL = {
    "Router": {"route": "knowledge"},
    "Splitter": {},
    "Expert": "It is so [1].",
    "Critic": {"fetch": 0, "flags": []},
}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, kind, text, status=200):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        if self.path in ("/v1/models", "/api/ps"):
            return self._send("text/plain", "It does not tell its context.", 404)
        self.server.fetched.append(self.path)
        if self.path.startswith("/search?"):
            return self._send(
                "application/json",
                json.dumps({"results": [{"url": "http://a.example/", "title": "Tides", "content": "Twice a day"}]}),
            )
        return self._send("text/html", "<script>hidden()</script><p>High tide is at 6.</p>")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/audio/transcriptions"):
            return self._send("application/json", json.dumps({"text": "Meet at noon." * (b"RIFF\0" in body)}))
        request = json.loads(body) | {"key": self.headers["Authorization"]}
        role = re.match(r"You are the (\w+)", request["messages"][0]["content"])[1]
        self.server.asked.append((role, request))
        said = self.server.script.get(role, _USUAL.get(role, _as_drafted))
        said = said(request) if callable(said) else said
        if isinstance(said, int):
            return self._send("text/plain", "It failed.", said)
        if not request.get("stream"):
            choice = {
                "message": {"content": said if isinstance(said, str) else json.dumps(said)},
                "finish_reason": "stop",
            }
            return self._send("application/json", json.dumps({"choices": [choice], "usage": {"prompt_tokens": 10}}))
        self._send("text/event-stream", "")
        for part in [said] if isinstance(said, str) else said:
            self.wfile.write(f"data: {json.dumps({'choices': [{'delta': {'content': part}}]})}\n\n".encode())
        return self.wfile.write(b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n')


class Endpoint(ThreadingHTTPServer):
    """`script` gives each role's answer: a text, an object, a status, or a function of the request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.expect()

    def expect(self, **script):
        self.script, self.asked, self.fetched = script, [], []

    @property
    def roles(self):
        return [role for role, _ in self.asked]

    def told(self, role):
        return [request["messages"][-1]["content"] for each, request in self.asked if each == role]


@contextmanager
def serving():
    with Endpoint() as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=[0.02]).start()
        try:
            yield endpoint
        finally:
            endpoint.shutdown()
