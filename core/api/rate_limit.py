"""Count each token's calls in Redis, so that the limit holds across web processes."""

import logging
import time

from django.conf import settings
from redis import RedisError
from rest_framework import throttling, views
from rest_framework.request import Request

from core.accounts import tokens
from ocxlib import events

_RETRY_SECONDS = 5

log = logging.getLogger(__name__)
_down_until = 0.0


def _count(key: str) -> tuple[int, int] | None:
    """The calls in this key's minute and the seconds that are left of it, or None while Redis is down."""
    global _down_until
    if time.monotonic() < _down_until:
        return None
    try:
        _, calls, seconds = events.client().pipeline().set(key, 0, ex=60, nx=True).incr(key).ttl(key).execute()
    except RedisError as error:
        _down_until = time.monotonic() + _RETRY_SECONDS  # each try may take seconds
        log.info("Redis counts no calls: %s", error)
        return None
    return calls, seconds


class PerToken(throttling.SimpleRateThrottle):
    """Without Redis, each process counts for itself, as the base class does."""

    _counted: tuple[int, int] | None = None

    def get_rate(self) -> str:
        return f"{settings.CALLS_PER_MINUTE}/min"

    def get_cache_key(self, request: Request, view: views.APIView) -> str:
        return f"ocx.calls/{tokens.presented(request)}"

    def allow_request(self, request: Request, view: views.APIView) -> bool:
        self._counted = _count(self.get_cache_key(request, view))
        return self._counted[0] <= settings.CALLS_PER_MINUTE if self._counted else super().allow_request(request, view)

    def wait(self) -> float | None:
        return self._counted[1] if self._counted else super().wait()
