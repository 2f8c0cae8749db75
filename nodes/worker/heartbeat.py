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
from .context import NodeContext
from .self_update import SelfUpdater
from .spool import SpoolEntry

_RETRY_SECONDS = 0.5
_WAKE_SECONDS = 0.2
_TIDY_SECONDS = 3600
_LAST_REPORT_SECONDS = 10

log = logging.getLogger(__name__)


class HeartbeatLoop:
    def __init__(self, context: NodeContext, welcome: wire.Welcome) -> None:
        self._context, self._sources, self.slots = context, welcome.sources, welcome.slots
        self._inherited = {record.folder for record in SpoolEntry.all(context.records)}
        self._spares: list[subprocess.Popen[bytes]] = []
        self._engines: list[str] | None = None
        self._key, self._lender = critic.public_key(context), critic.Lender(context)
        self._warning = ""
        self.follower = SelfUpdater(context)
        self.hears_redis: Callable[[], bool] = bool
        self.woken_slots: Callable[[], int] = int
        """How many of Celery's are at work. Between two runs the server takes them for free."""
        self.revoke_access = ""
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
        deadline = time.monotonic() + (0 if self._context.closing.exists() else _LAST_REPORT_SECONDS)
        while SpoolEntry.all(self._context.records) and time.monotonic() < deadline:
            time.sleep(0.1)

    def _beat(self) -> float:
        context = self._context
        lease_ids = [record.lease_id for record in SpoolEntry.all(context.records)]
        beat = wire.Beat(
            **self.follower.version_status.model_dump(),
            lease_ids=lease_ids,
            problem=context.lack_of_room() or probe.problem(),
            enforced_by=usage_monitor.enforced_by(),
            engines=self._engines,
            draining=context.draining.exists(),
            hears_redis=self.hears_redis(),
            key=self._key,
            lends=critic.lends() and not context.draining.exists(),
        )
        try:
            orders = context.client.beat(beat)
        except UnknownToken as error:
            if not self.revoke_access:
                self.revoke_access = str(error)
                context.close("was removed, or given a new token")
            raise
        self.slots, self._spares = orders.slots, [spare for spare in self._spares if spare.poll() is None]
        self.follower.heed(orders.follow)
        if orders.warning not in ("", self._warning):
            log.warning("%s", orders.warning)
        self._warning = orders.warning
        if orders.has_critic_request:
            self._lender.wake()
        if orders.free_slots and context.takes_runs():
            time.sleep(_WAKE_SECONDS * beat.hears_redis)  # a wake-up may be on its way
            asleep = orders.slots - len(self._spares) - self.woken_slots()
            self._spares += [self._spare_slot() for _ in range(min(orders.free_slots, asleep))]
        return orders.beat_seconds

    def _spare_slot(self) -> "subprocess.Popen[bytes]":
        """For work that no wake-up has told of. It does not go through Redis, which may be what is missing."""
        return subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", sys.executable, "-P", "-m", "nodes.worker.slot"],
            env=os.environ | self._context.variables(),
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _settle(self) -> float:
        for record in SpoolEntry.all(self._context.records):
            if lock := record.take_over():
                with lock:
                    why = "was restarted" if record.folder in self._inherited else "lost the run's slot"
                    attempt(lambda: record.settle(self._context.client, why))  # noqa: B023 (called at once)
        return _RETRY_SECONDS

    def _tidy(self) -> float:
        """An engine that did not work is tried again each time."""
        if not self._engines:
            working, fault = probe.prove_engines()
            if self._engines is None:
                log.info("Engines for images: %s. %s", ", ".join(each.name for each in working) or "none", fault)
            self._engines = [engine.name for engine in working]
        attempt(lambda: cleanup.tidy(self._context, probe.engine() if self._engines else None))
        return _TIDY_SECONDS

    def _clone(self) -> None:
        """Ahead of the first run, which would otherwise wait for it."""
        for source in self._sources:
            attempt(self._context.clone(source).update)


def _repeat(step: Callable[[], float]) -> None:
    while True:
        time.sleep(attempt(step) or _RETRY_SECONDS)
