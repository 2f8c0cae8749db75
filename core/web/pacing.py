"""Hold live pages' polls to a small share of the server's processor time, however many people watch."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from statistics import fmean
from typing import Any, NamedTuple
from wsgiref.types import StartResponse, WSGIApplication

_SHARE = 0.04
_FEW = 8
"""So many pollers are never slowed."""
_CAN_WAIT = 1 / 5
"""How often a panel beside a live log is served, for each time that the log is."""
_GONE_SECONDS = 5
_LONGEST_SECONDS = 30


class _Poller(NamedTuple):
    weight: float
    turn: float
    """The seconds that it was last given, before its weight."""
    back_at: float


class Pacer:
    """In a crowd, `X-Wait` tells each poller how many seconds to stay away."""

    def __init__(self, application: WSGIApplication) -> None:
        self._application, self._guard = application, threading.Lock()
        self._costs: deque[float] = deque(maxlen=64)
        """Of the last polls. Each poller is charged their mean, so that one slow poll freezes no one's page."""
        self._pollers: dict[int, _Poller] = {}

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        if "HTTP_HX_REQUEST" not in environ or environ["REQUEST_METHOD"] != "GET":
            return self._application(environ, start_response)
        poller = hash((environ.get("HTTP_COOKIE"), environ["PATH_INFO"]))
        weight = _CAN_WAIT if "HTTP_X_CAN_WAIT" in environ else 1
        began = time.thread_time()  # by the clock, polls that overlap would each count the others' time

        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            # Someone who is not signed in is sent away, and must not count as a crowd.
            counts = status.startswith("2") and not any(name.lower() == "hx-redirect" for name, _ in headers)
            if counts and (seconds := self._wait(poller, weight, time.thread_time() - began)):
                headers = [*headers, ("X-Wait", f"{seconds:.2f}")]
            return start_response(status, headers, *error)

        return self._application(environ, start)

    def _wait(self, poller: int, weight: float, cost: float) -> float:
        with self._guard:
            now, turn = time.monotonic(), 0.0
            self._costs.append(cost)
            others = {key: each for key, each in self._pollers.items() if each.back_at > now - _GONE_SECONDS}
            last = others.pop(poller, None)
            if len(others) >= _FEW:
                fair = fmean(self._costs) * (weight + sum(each.weight for each in others.values())) / _SHARE
                # It grows by steps, because a new server's first polls cost many times the usual.
                turn = min(fair, 2 * last.turn + 1 if last else 1)
            seconds = min(turn / weight, _LONGEST_SECONDS)
            self._pollers = others | {poller: _Poller(weight, turn, now + seconds)}
            return seconds
