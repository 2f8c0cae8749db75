"""Hold live pages' polls to a small share of the server's time, however many people watch."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from statistics import fmean
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication

_SHARE = 0.05
_FEW = 8
"""So many pollers are never slowed."""
_CAN_WAIT = 1 / 8
"""How often a panel beside a live log is served, for each time that the log is."""
_GONE_SECONDS = 5
_LONGEST_SECONDS = 30


class Pacer:
    """In a crowd, `X-Wait` tells each poller how many seconds to stay away."""

    def __init__(self, application: WSGIApplication) -> None:
        self._application, self._guard = application, threading.Lock()
        self._costs: deque[float] = deque(maxlen=64)
        """Of the last polls. Each poller is charged their mean, so that one slow poll freezes no one's page."""
        self._pollers: dict[int, tuple[float, float]] = {}
        """Each one's weight, and when it is expected back."""

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
        if "HTTP_HX_REQUEST" not in environ or environ["REQUEST_METHOD"] != "GET":
            return self._application(environ, start_response)
        poller, began = hash((environ.get("HTTP_COOKIE"), environ["PATH_INFO"])), time.monotonic()
        weight = _CAN_WAIT if "HTTP_X_CAN_WAIT" in environ else 1

        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            # Someone who is not signed in is sent away, and must not count as a crowd.
            counts = status.startswith("2") and not any(name.lower() == "hx-redirect" for name, _ in headers)
            if counts and (seconds := self._wait(poller, weight, began)):
                headers = [*headers, ("X-Wait", f"{seconds:.2f}")]
            return start_response(status, headers, *error)

        return self._application(environ, start)

    def _wait(self, poller: int, weight: float, began: float) -> float:
        with self._guard:
            now = time.monotonic()
            self._costs.append(now - began)  # by the clock, so that polls also give way on a busy machine
            pollers = {key: each for key, each in self._pollers.items() if each[1] > now - _GONE_SECONDS}
            pollers[poller] = weight, now
            seconds = 0.0
            if len(pollers) > _FEW:
                turn = fmean(self._costs) * sum(each[0] for each in pollers.values()) / _SHARE
                seconds = min(turn / weight, _LONGEST_SECONDS)
            self._pollers = pollers | {poller: (weight, now + seconds)}
            return seconds
