"""Keep live pages' polls out of everyone else's way, however many people watch."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from statistics import fmean
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication

_SHARE = 0.2
_FEW = 8
"""So many pollers are never slowed."""
_IN_LINE = 32
"""Each holds one of the server's threads."""
_PATIENCE_SECONDS = 0.5
"""How long a poll gives way, from when it came. It holds one of the browser's six connections meanwhile."""
_BUSY_SECONDS = 0.2
"""A request that takes longer is likely waiting for something, such as a run's end."""
_LULL_SECONDS = 0.02
"""Requests come in bunches: a page and its files, or a run's claim and its start."""
_GONE_SECONDS = 5
_LONGEST_SECONDS = 20


def _wait(seconds: float) -> tuple[str, str]:
    return "X-Wait", f"{seconds:.2f}"


class Pacer:
    """In a crowd, every poller is served equally often. Polls are served one at a time, between other requests.

    Even a refusal disturbs other requests, so `X-Wait` tells the page how many seconds to stay away. A poll that comes
    sooner is told that nothing is new.
    """

    def __init__(self, application: WSGIApplication) -> None:
        self._application, self._guard, self._turn = application, threading.Lock(), threading.Lock()
        self._in_line, self._lull_at, self._counted_at = 0, 0.0, 0.0
        self._others: dict[int, float] = {}
        """When each request that is no poll began, by its thread."""
        self._costs: deque[float] = deque(maxlen=64)
        """Of the last polls. Each poller is charged their mean, so that one slow poll freezes no one's page."""
        self._due: dict[int, float] = {}
        """When each poller is next served."""

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        if "HTTP_HX_REQUEST" not in environ or environ["REQUEST_METHOD"] != "GET":
            return self._serve_other(environ, start_response)
        poller, now = hash((environ.get("HTTP_COOKIE"), environ["PATH_INFO"])), time.monotonic()
        with self._guard:
            self._forget(now)
            crowd = len(self._due) if len(self._due) > _FEW else 0
            early = self._due.get(poller, now) - now
            joins = bool(crowd) and early <= 0 and self._in_line < _IN_LINE
            self._in_line += joins
        if not crowd:
            return self._serve(poller, crowd, environ, start_response)
        if not joins:
            start_response("204 No Content", [("Cache-Control", "no-store"), _wait(early if early > 0 else 1)])
            return []
        try:
            with self._turn:
                self._give_way(now + _PATIENCE_SECONDS)
                return self._serve(poller, crowd, environ, start_response)
        finally:
            with self._guard:
                self._in_line -= 1

    def _serve_other(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        with self._guard:
            self._others[threading.get_ident()] = time.monotonic()
        try:
            return self._application(environ, start_response)
        finally:
            with self._guard:
                self._others.pop(threading.get_ident(), None)
                self._lull_at = time.monotonic() + _LULL_SECONDS

    def _give_way(self, at_most: float) -> None:
        while True:
            with self._guard:
                lull_at = max([self._lull_at, *(began + _BUSY_SECONDS for began in self._others.values())])
            if (left := min(at_most, lull_at) - time.monotonic()) <= 0:
                return
            time.sleep(min(left, _LULL_SECONDS))

    def _serve(self, poller: int, crowd: int, environ: dict[str, Any], start: StartResponse) -> Iterable[bytes]:
        began = time.monotonic()

        def note_cost(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            # Someone who is not signed in is sent away, and must not count as a crowd.
            if status.startswith("2") and not any(name.lower() == "hx-redirect" for name, _ in headers):
                with self._guard:  # by the clock, so that polls also give way on a busy machine
                    self._costs.append(time.monotonic() - began)
                    seconds = min(fmean(self._costs) * crowd / _SHARE, _LONGEST_SECONDS)
                    self._due[poller] = began + seconds
                headers = [*headers, _wait(seconds)] if crowd else headers
            return start(status, headers, *error)

        return self._application(environ, note_cost)

    def _forget(self, now: float) -> None:
        if now > self._counted_at + 1:
            self._due = {poller: due for poller, due in self._due.items() if due > now - _GONE_SECONDS}
            self._counted_at = now
