"""Heartbeats of the server's services."""

import logging
import threading
import time
from datetime import timedelta

from django.conf import settings
from django.db import DatabaseError
from django.utils import timezone

from . import hot_queries
from .models import Heartbeat

WEB, SYNC, WORKER = "web", "sync", "worker"
RESTING_SECONDS = 10
"""The longest pause between two beats."""
_SILENCE = timedelta(seconds=2 * RESTING_SECONDS + 2)

log = logging.getLogger(__name__)
_beaten: set[str] = set()


def beat(service: str, longest_gap: timedelta = _SILENCE) -> None:
    """After a longer gap, `since` starts afresh."""
    now = timezone.now()
    if service not in _beaten or not hot_queries.beat(service, now - longest_gap, now):
        Heartbeat.objects.update_or_create(part=service, defaults={"since": now, "at": now})
    _beaten.add(service)


def keep_beating(service: str) -> None:
    """Often enough to tell for how much of a lease it was up."""
    pause = min(max(settings.LEASE_SECONDS / 10, 1), RESTING_SECONDS)

    def loop() -> None:
        while True:
            try:
                beat(service, timedelta(seconds=pause + 2))
            except DatabaseError as error:
                log.warning("Cannot record that %s is alive: %s", service, error)
            time.sleep(pause)

    threading.Thread(target=loop, daemon=True).start()


def alive() -> set[str]:
    return set(hot_queries.beating_since(timezone.now() - _SILENCE))
