"""The threads of a node's main process: they renew its leases, ask for work, and settle what a slot left."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

from nodes import wire
from ocxlib.retries import attempt
from ocxlib.sandbox import probe, usage_monitor

from . import cleanup, critic
from .client import UnknownToken
from .context import Station
from .self_update import Follower
from .spool import Record

_RETRY_SECONDS = 0.5
_WAKE_SECONDS = 0.2
_TIDY_SECONDS = 3600
_LAST_REPORT_SECONDS = 10

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, station: Station, welcome: wire.Welcome) -> None:
        self._station, self._sources, self.slots = station, welcome.sources, welcome.slots
        self._inherited = {record.folder for record in Record.all(station.records)}
        self._spares: list[subprocess.Popen[bytes]] = []
        self._engines: list[str] | None = None
        self._key, self._lender = critic.public_key(station), critic.Lender(station)
        self._warning = ""
        self.follower = Follower(station)
        self.hears_redis: Callable[[], bool] = bool
        self.woken_slots: Callable[[], int] = int
        """How many of Celery's are at work. Between two runs the server takes them for free."""
        self.shut_out = ""
        """What the server said, once it no longer knows the token."""

    def start(self, redis_seconds: float = 0) -> None:
        """The first beat waits so long for Redis: one that did not hear it would get no wake-up until the next."""

        def keep_beating() -> None:
            deadline = time.monotonic() + redis_seconds
            while not self.hears_redis() and time.monotonic() < deadline:
                time.sleep(0.02)
            _repeat(self._beat)

        self.follower.count_stops()
        for job in (keep_beating, partial(_repeat, self._settle), partial(_repeat, self._tidy), self._clone):
            threading.Thread(target=job, daemon=True).start()

    def finish(self) -> None:
        """Returns when no slot is at work, and the results are reported or have had their time."""
        for spare in list(self._spares):
            spare.wait()
        deadline = time.monotonic() + (0 if self._station.closing.exists() else _LAST_REPORT_SECONDS)
        while Record.all(self._station.records) and time.monotonic() < deadline:
            time.sleep(0.1)

    def _beat(self) -> float:
        station = self._station
        holds = [record.hold for record in Record.all(station.records)]
        beat = wire.Beat(
            **self.follower.standing.model_dump(),
            holds=holds,
            problem=station.lack_of_room() or probe.problem(),
            enforced_by=usage_monitor.enforced_by(),
            engines=self._engines,
            draining=station.draining.exists(),
            hears_redis=self.hears_redis(),
            key=self._key,
            lends=critic.lends() and not station.draining.exists(),
        )
        try:
            orders = station.client.beat(beat)
        except UnknownToken as error:
            if not self.shut_out:
                self.shut_out = str(error)
                station.close("was removed, or given a new token")
            raise
        self.slots, self._spares = orders.slots, [spare for spare in self._spares if spare.poll() is None]
        self.follower.heed(orders.follow)
        if orders.warning not in ("", self._warning):
            log.warning("%s", orders.warning)
        self._warning = orders.warning
        if orders.has_errand:
            self._lender.wake()
        if orders.free_slots and station.takes_runs():
            time.sleep(_WAKE_SECONDS * beat.hears_redis)  # a wake-up may be on its way
            asleep = orders.slots - len(self._spares) - self.woken_slots()
            self._spares += [self._spare_slot() for _ in range(min(orders.free_slots, asleep))]
        return orders.beat_seconds

    def _spare_slot(self) -> "subprocess.Popen[bytes]":
        """For work that no wake-up has told of. It does not go through Redis, which may be what is missing."""
        return subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", sys.executable, "-P", "-m", "nodes.worker.slot"],
            env=os.environ | self._station.variables(),
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _settle(self) -> float:
        for record in Record.all(self._station.records):
            if lock := record.take_over():
                with lock:
                    why = "was restarted" if record.folder in self._inherited else "lost the run's slot"
                    attempt(lambda: record.settle(self._station.client, why))  # noqa: B023 (called at once)
        return _RETRY_SECONDS

    def _tidy(self) -> float:
        """An engine that did not work is tried again each time."""
        if not self._engines:
            working, fault = probe.prove_engines()
            if self._engines is None:
                log.info("Engines for images: %s. %s", ", ".join(each.name for each in working) or "none", fault)
            self._engines = [engine.name for engine in working]
        attempt(lambda: cleanup.tidy(self._station, probe.engine() if self._engines else None))
        return _TIDY_SECONDS

    def _clone(self) -> None:
        """Ahead of the first run, which would otherwise wait for it."""
        for source in self._sources:
            attempt(self._station.clone(source).update)


def _repeat(step: Callable[[], float]) -> None:
    while True:
        time.sleep(attempt(step) or _RETRY_SECONDS)
