"""`ocx node up`: a Celery prefork worker with one process for each slot."""

import gc
import logging
import logging.config
import os
import signal
import time
from typing import Any

import click
from celery import bootsteps, signals
from celery.worker import state

from nodes import wire
from ocxlib import atomic_files, broker, host_checks, logs, paths
from ocxlib.errors import OcxError
from ocxlib.sandbox import delegation, probe
from ocxlib.tools.client import ALLOW_HTTP

from . import enrollment, slot
from .context import LIMITS_NOTE, NodeContext
from .heartbeat import HeartbeatLoop

log = logging.getLogger(__name__)


@click.command()
@click.option("--allow-http", is_flag=True, help="Send the token in the clear, to an http:// address elsewhere.")
@click.option("--follow", is_flag=True, envvar="OCX_FOLLOW", help="Run whichever release of OCX the server runs.")
def up(allow_http: bool, follow: bool) -> None:
    """Run a node, with the server's address in OCX_URL and the node's token in OCX_TOKEN.

    It stores both, so later starts need neither. SIGTERM or Ctrl-C lets its runs finish.
    """
    if problems := host_checks.program_problems(for_server=False):
        raise OcxError(" ".join(problems))
    os.environ.update({ALLOW_HTTP: "1"} if allow_http else {})
    os.environ.update({wire.FOLLOWS: "1"} if follow else {})
    os.environ.setdefault("OCX_LOG_LEVEL", "info")
    _run(*(os.environ.get(name, "").strip() for name in ("OCX_URL", "OCX_TOKEN", "OCX_JOIN_TOKEN")))


def _run(url: str, token: str, join_token: str) -> None:
    logging.config.dictConfig(logs.configuration())
    unheld = delegation.obtain()
    context, welcome, lock = enrollment.enter(url, token, join_token)
    paths.write_privately(context.folder / LIMITS_NOTE, unheld)
    log.info("%s", unheld or delegation.ALL_HELD)
    context.draining.clear()
    context.closing.clear()
    atomic_files.sweep(context.spool)
    if problem := probe.problem():
        log.error("Node %s cannot use bubblewrap. %s", context.name, problem)
    heartbeat, redis = HeartbeatLoop(context, welcome), broker.for_node(welcome.broker, welcome.redis)
    signal.signal(signal.SIGUSR2, lambda *_: context.close("was shut down with `ocx up`"))
    log.info("Node %s is up, and %s.", context.name, "Redis wakes it" if redis else "asks for work, with no Redis")
    with lock:
        if redis:
            _run_celery(context, heartbeat, redis)
        else:
            _poll_without_redis(context, heartbeat)
        heartbeat.finish()
    if heartbeat.token_error:
        raise OcxError(heartbeat.token_error)
    if not context.draining.is_set():
        raise OcxError(f"The Celery worker of node {context.name} broke off, as the log shows. Start it again.")
    heartbeat.updater.apply_order()


def _drain(context: NodeContext) -> None:
    context.draining.set()
    log.info("Node %s takes no new run, and ends when its runs have.", context.name)


def _poll_without_redis(context: NodeContext, heartbeat: HeartbeatLoop) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: _drain(context))
    heartbeat.start()
    while not context.draining.is_set():
        time.sleep(0.1)


def _run_celery(context: NodeContext, heartbeat: HeartbeatLoop, redis: str) -> None:
    # Celery would set Django up if it found this, and a node has no database.
    os.environ.pop("DJANGO_SETTINGS_MODULE", None)
    app, queue = broker.celery_app("node", redis), broker.node_queue(context.name)

    @app.task(name=broker.WAKE)
    def wake() -> None:
        slot.take_runs(context)

    class HeartbeatStep(bootsteps.StartStopStep):
        """After the slots are forked, and before Redis has answered."""

        requires = ("celery.worker.components:Pool",)

        def include(self, worker: Any) -> bool:
            worker.steps.append(self)
            return True

        def start(self, worker: Any) -> None:
            heartbeat.hears_redis = lambda: worker.consumer.connection is not None
            heartbeat.busy_slots = lambda: len(state.active_requests)
            heartbeat.start(redis_seconds=1)
            worker.timer.call_repeatedly(4, _grow, (worker.pool, heartbeat))

    def drain(**_: object) -> None:
        context.draining.set()  # in a signal handler, where logging could deadlock

    app.steps["worker"].add(HeartbeatStep)
    signals.worker_shutting_down.connect(drain)
    # A slot's collector would otherwise touch, and so copy, every page that it shares with this process.
    signals.worker_before_create_process.connect(lambda **_: gc.freeze(), weak=False)
    broker.work(app, queue, "prefork", max(heartbeat.slots, 1))


def _grow(pool: Any, heartbeat: HeartbeatLoop) -> None:
    """Fewer slots need nothing: the server hands out no more runs than the node's page allows."""
    if heartbeat.slots > pool.num_processes:
        pool.grow(heartbeat.slots - pool.num_processes)
