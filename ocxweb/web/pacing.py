"""Keep live pages' polls to a share of the web server's time, however many people watch."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication

_SHARE = 0.2
_FEW = 8
"""So many pollers are never slowed."""
_GONE_SECONDS = 5
_LONGEST_SECONDS = 20
_MOST = 10_000


class Pacer:
    """In a crowd, polls are served one at a time, and each poller gets an equal part of the share.

    A poll that comes before its turn is told that nothing is new.
    """

    def __init__(self, application: WSGIApplication, clock: Callable[[], float] = time.monotonic) -> None:
        self._application, self._clock, self._guard = application, clock, threading.Lock()
        self._serving = 0
        self._pollers: OrderedDict[int, tuple[float, float]] = OrderedDict()
        """When each last asked, and when it is next served. The longest silent comes first."""

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        if "HTTP_HX_REQUEST" not in environ or environ["REQUEST_METHOD"] != "GET":
            return self._application(environ, start_response)
        poller, now = hash((environ.get("HTTP_COOKIE"), environ["PATH_INFO"])), self._clock()
        with self._guard:
            due = self._pollers.get(poller, (now, now))[1]
            crowd = len(self._pollers) if len(self._pollers) > _FEW else 0
            must_wait = bool(crowd and (now < due or self._serving))
            self._serving += not must_wait
            if poller in self._pollers:
                self._note(poller, now, due)
        if must_wait:
            start_response("204 No Content", [("Cache-Control", "no-store")])
            return []

        def note_cost(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            # Someone who is not signed in is sent away, and must not count as a crowd.
            if status.startswith("2") and not any(name.lower() == "hx-redirect" for name, _ in headers):
                with self._guard:  # by the clock, so that polls also give way on a busy machine
                    self._note(poller, now, now + min((self._clock() - now) * crowd / _SHARE, _LONGEST_SECONDS))
            return start_response(status, headers, *error)

        try:
            return self._application(environ, note_cost)
        finally:
            with self._guard:
                self._serving -= 1

    def _note(self, poller: int, now: float, due: float) -> None:
        self._pollers[poller] = now, due
        self._pollers.move_to_end(poller)
        while len(self._pollers) > _MOST or next(iter(self._pollers.values()))[0] < now - _GONE_SECONDS:
            self._pollers.popitem(last=False)
