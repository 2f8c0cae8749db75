"""Heartbeats of the server's services."""

import logging
import threading
import time
from datetime import timedelta

from django.db import DatabaseError
from django.utils import timezone

from .models import Heartbeat

WEB, SYNC, WORKER = "web", "sync", "worker"
_BREAK = timedelta(seconds=3)
_SILENCE = timedelta(seconds=10)

log = logging.getLogger(__name__)
_beaten: set[str] = set()


def beat(service: str) -> None:
    now = timezone.now()
    unbroken = Heartbeat.objects.filter(part=service, at__gte=now - _BREAK)
    if service not in _beaten or not unbroken.update(at=now):
        Heartbeat.objects.update_or_create(part=service, defaults={"since": now, "at": now})
    _beaten.add(service)


def keep_beating(service: str) -> None:
    def loop() -> None:
        while True:
            try:
                beat(service)
            except DatabaseError as error:
                log.warning("Cannot record that %s is alive: %s", service, error)
            time.sleep(1)

    threading.Thread(target=loop, daemon=True).start()


def alive() -> set[str]:
    return set(Heartbeat.objects.filter(at__gte=timezone.now() - _SILENCE).values_list("part", flat=True))
