"""The threads of a node's main process: they renew its leases, ask for work, and report what a slot left."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

from nodes import wire
from ocxlib.processes import spawn
from ocxlib.retries import attempt
from ocxlib.sandbox import engines, probe, usage_monitor

from . import cleanup, critic
from .client import UnknownToken
from .context import NodeContext
from .self_update import SelfUpdater
from .spool import SpoolEntry

_RETRY_SECONDS, _RESTING_SECONDS = 0.5, 2
_WAKE_SECONDS = 0.2
_CLEAN_UP_SECONDS = 3600
_LAST_REPORT_SECONDS = 10

log = logging.getLogger(__name__)


class HeartbeatLoop:
    def __init__(self, context: NodeContext, welcome: wire.Welcome) -> None:
        self._context, self._sources, self.slots = context, welcome.sources, welcome.slots
        self._inherited = {entry.folder for entry in SpoolEntry.all(context.spool)}
        self._extra_slots: list[subprocess.Popen[bytes]] = []
        self._engines: list[str] | None = None
        self._needs_engine = threading.Event()
        self._key, self._lender = critic.public_key(context), critic.Lender(context)
        self._warning = ""
        self.updater = SelfUpdater(context)
        self.hears_redis: Callable[[], bool] = bool
        self.busy_slots: Callable[[], int] = int
        """How many of Celery's are at work. Between two runs the server takes them for free."""
        self.token_error = ""
        """What the server said, once it no longer knows the token."""

    def start(self, redis_seconds: float = 0) -> None:
        """The first beat waits so long for Redis: one that did not hear it would get no wake-up until the next."""

        def keep_beating() -> None:
            deadline = time.monotonic() + redis_seconds
            while not self.hears_redis() and time.monotonic() < deadline:
                time.sleep(0.02)
            _repeat(self._beat)

        self.updater.count_stops()
        for job in (
            keep_beating,
            partial(_repeat, self._report_left_over),
            partial(_repeat, self._clean_up),
            self._clone,
        ):
            threading.Thread(target=job, daemon=True).start()

    def finish(self) -> None:
        """Returns when no slot is at work, and the results are reported or have had their time."""
        for slot in list(self._extra_slots):
            slot.wait()
        deadline = time.monotonic() + (0 if self._context.closing.is_set() else _LAST_REPORT_SECONDS)
        while SpoolEntry.all(self._context.spool) and time.monotonic() < deadline:
            time.sleep(0.1)

    def _beat(self) -> float:
        context = self._context
        lease_ids = [entry.lease_id for entry in SpoolEntry.all(context.spool)]
        beat = wire.Beat(
            **self.updater.version_status.model_dump(),
            lease_ids=lease_ids,
            problem=context.disk_problem() or probe.problem(),
            enforced_by=usage_monitor.enforced_by(),
            engines=self._engines,
            draining=context.draining.is_set(),
            hears_redis=self.hears_redis(),
            key=self._key,
            lends=critic.lends() and not context.draining.is_set(),
        )
        try:
            orders = context.client.beat(beat)
        except UnknownToken as error:
            if not self.token_error:
                self.token_error = str(error)
                context.close("was removed, or given a new token")
            raise
        self.slots, self._extra_slots = orders.slots, [slot for slot in self._extra_slots if slot.poll() is None]
        if orders.needs_engine or (self._engines is None and probe.was_engine_needed()):
            self._needs_engine.set()
        self.updater.on_beat(orders.follow)
        if orders.warning not in ("", self._warning):
            log.warning("%s", orders.warning)
        self._warning = orders.warning
        if orders.has_critic_request:
            self._lender.wake()
        if orders.free_slots and context.takes_runs():
            time.sleep(_WAKE_SECONDS * beat.hears_redis)  # a wake-up may be on its way
            idle = orders.slots - len(self._extra_slots) - self.busy_slots()
            self._extra_slots += [self._start_extra_slot() for _ in range(min(orders.free_slots, idle))]
        return orders.beat_seconds

    def _start_extra_slot(self) -> "subprocess.Popen[bytes]":
        """For work that no wake-up has told of. It does not go through Redis, which may be what is missing."""
        return spawn([sys.executable, "-P", "-m", "nodes.worker.slot"], os.environ | self._context.variables())

    def _report_left_over(self) -> float:
        for entry in (entries := SpoolEntry.all(self._context.spool)):
            if lock := entry.take_over():
                with lock:
                    why = "was restarted" if entry.folder in self._inherited else "lost the run's slot"
                    attempt(lambda: entry.report(self._context.client, why))  # noqa: B023 (called at once)
        return _RETRY_SECONDS if entries else _RESTING_SECONDS

    def _clean_up(self) -> float:
        """No engine is called until an image is named. One that did not work is tried again each time."""
        is_needed = self._needs_engine.is_set()
        if is_needed:
            probe.note_engine_needed()  # for `ocx doctor`, which on a node has no page to read
        if not self._engines and (is_needed or not engines.installed()):
            working, error = probe.check_engines()
            if self._engines is None:
                log.info("Engines for images: %s. %s", ", ".join(each.name for each in working) or "none", error)
            self._engines = [engine.name for engine in working]
        attempt(lambda: cleanup.remove_leftovers(self._context, probe.engine() if self._engines else None))
        if is_needed:
            return _CLEAN_UP_SECONDS
        self._needs_engine.wait(_CLEAN_UP_SECONDS)
        return _RETRY_SECONDS

    def _clone(self) -> None:
        """Ahead of the first run, which would otherwise wait for it."""
        for source in self._sources:
            attempt(self._context.clone(source).update)


def _repeat(step: Callable[[], float]) -> None:
    while True:
        time.sleep(attempt(step) or _RETRY_SECONDS)
