"""Start a node: a Celery prefork worker with one process for each slot."""

import logging
import os
import shutil
import signal
import time
from typing import Any

from celery import signals

from ocxweb import broker, folders
from ocxweb.errors import OcxError

from . import probe, slot, wire
from .client import Client, UnknownToken, Unreachable
from .keeper import Keeper
from .station import Station

log = logging.getLogger(__name__)


def run(url: str, token: str) -> None:
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    welcome = _greet(Client(url, token))
    station = Station(welcome.name, url, token)
    lock = folders.Lock.if_free(station.folder / "lock")
    if not lock:
        raise OcxError(f"Node {station.name} is already running with this data folder. Stop it first.")
    station.draining.unlink(missing_ok=True)
    station.closing.unlink(missing_ok=True)
    for draft in station.records.glob(".*"):
        shutil.rmtree(draft)
    if problem := probe.problem():
        log.error("Node %s will refuse every run. %s", station.name, problem)

    # Celery would set Django up if it found this, and a node has no database.
    os.environ.pop("DJANGO_SETTINGS_MODULE", None)
    app, queue = broker.celery_app("node", welcome.broker), broker.node_queue(station.name)
    keeper = Keeper(station, welcome.slots, wake=lambda: broker.send(app, broker.WAKE, queue))

    @app.task(name=broker.WAKE)
    def wake() -> None:
        slot.take_runs(station)

    def ready(sender: Any, **_: object) -> None:
        keeper.start(welcome.sources)
        sender.timer.call_repeatedly(1, _grow, (sender.pool, keeper))

    def drain(**_: object) -> None:
        station.draining.touch()

    def close(*_: object) -> None:
        drain()
        station.closing.touch()
        signal.raise_signal(signal.SIGTERM)

    signals.worker_ready.connect(ready)
    signals.worker_shutting_down.connect(drain)
    signal.signal(signal.SIGUSR2, close)
    with lock:
        app.start(broker.worker_arguments(queue, max(welcome.slots, 1)))


def _grow(pool: Any, keeper: Keeper) -> None:
    """Fewer slots need nothing: the server hands out no more runs than the node's page allows."""
    if keeper.slots > pool.num_processes:
        pool.grow(keeper.slots - pool.num_processes)


def _greet(client: Client) -> wire.Welcome:
    complain_at = time.monotonic() + 15
    while True:
        try:
            return client.hello()
        except UnknownToken:
            raise
        except Unreachable as error:
            if time.monotonic() > complain_at:
                complain_at += 60
                log.warning("Waiting for the server. %s", error)
            time.sleep(0.2)
