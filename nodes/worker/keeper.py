"""The threads of a node's main process: they renew its leases, ask for work, and settle what a slot left."""

import threading
import time
from collections.abc import Callable

from ocxweb.retrying import attempt

from . import meter, probe, wire
from .records import Record
from .station import Station

_RETRY_SECONDS = 0.5


class Keeper:
    def __init__(self, station: Station, slots: int, wake: Callable[[], None]) -> None:
        self._station, self._wake = station, wake
        self.slots = slots
        self._inherited = {record.folder for record in Record.all(station.records)}

    def start(self, sources: list[wire.Source]) -> None:
        for step in (self._beat, self._settle):
            threading.Thread(target=_repeat, args=(step,), daemon=True).start()
        threading.Thread(target=self._clone, args=(sources,), daemon=True).start()

    def _beat(self) -> float:
        holds = [record.hold for record in Record.all(self._station.records)]
        orders = self._station.client.beat(
            wire.Beat(holds=holds, problem=probe.problem(), enforced_by=meter.enforced_by())
        )
        self.slots = orders.slots
        for _ in range(orders.slots - len(holds) if orders.work_waits else 0):
            self._wake()
        return orders.beat_seconds

    def _settle(self) -> float:
        for record in Record.all(self._station.records):
            if lock := record.take_over():
                with lock:
                    why = "was restarted" if record.folder in self._inherited else "lost the run's slot"
                    attempt(lambda: record.settle(self._station.client, why))  # noqa: B023 (called at once)
        return _RETRY_SECONDS

    def _clone(self, sources: list[wire.Source]) -> None:
        """Ahead of the first run, which would otherwise wait for it."""
        for source in sources:
            attempt(self._station.clone(source).update)


def _repeat(step: Callable[[], float]) -> None:
    while True:
        time.sleep(attempt(step) or _RETRY_SECONDS)
