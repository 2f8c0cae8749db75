"""The server's three Python services."""

import os
import signal
import sys
from collections.abc import Callable

import click
from django.db import connections
from gunicorn.app.wsgiapp import WSGIApplication

from core.celery import app
from core.cli import set_up_django
from core.mirror.worker import Worker
from ocxlib import broker, paths, site

from . import mirror_handlers, tasks  # noqa: F401 (before the fork, so that the three share them)
from .supervisor import forks


def _serve() -> None:
    """Run only the dashboard, the APIs and the apps."""
    here = site.load()
    hosts = {here.bind} | ({"127.0.0.1"} if here.bind != "0.0.0.0" else set())
    options = [f"--bind={host}:{port}" for host in sorted(hosts) for port in (here.port, *site.app_ports())]
    # One process, because the apps live in it. A thread is made only when all the others are busy.
    options += ["--workers=1", "--worker-class=gthread", "--threads=160", "--graceful-timeout=3"]
    options += ["--keep-alive=30", "--no-control-socket", "--log-level=warning"]
    # A proxy may come from any address, and a client that claims TLS falsely harms only itself.
    options += ["--forwarded-allow-ips=*", "--forwarder-headers="]
    connections.close_all()
    sys.argv = ["gunicorn", "ocxweb.wsgi", *options]
    gunicorn = WSGIApplication()
    gunicorn.cfg.set("post_fork", lambda master, _: forks.die_with(master.pid))  # or it would hold the port
    gunicorn.run()


def _sync() -> None:
    """Run only the sync worker. A second one waits until the first is gone."""
    path = paths.inside("locks") / "sync"
    if not (lock := paths.Lock.if_free(path)):
        click.echo("Another sync worker is running. This one takes over when that one ends.", err=True)
    with lock or paths.Lock(path):
        Worker().run()


def _worker() -> None:
    """Run only the server's Celery worker."""
    os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's checks would load every page and the admin site
    # More threads than there are tasks, each of which runs one at a time. So none ever waits for another.
    broker.work(app, broker.SERVER_QUEUE, "threads", 8)


def _together() -> None:
    """Run all three, each in a fork of this process."""
    connections.close_all()
    name = forks.supervise({"web": signal.SIGQUIT, "sync": signal.SIGTERM, "worker": signal.SIGKILL})
    {"web": _serve, "sync": _sync, "worker": _worker}[name]()


def _command(service: Callable[[], None]) -> click.Command:
    def start() -> None:
        set_up_django()
        service()

    return click.Command(None, callback=start, help=service.__doc__)


serve, sync, worker, together = map(_command, (_serve, _sync, _worker, _together))
