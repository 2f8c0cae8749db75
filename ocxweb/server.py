"""The server's three Python parts. Django is set up before this is imported."""

import os
import signal
import sys

import click
from django.db import connections

from core.celery import app
from core.mirror.worker import Worker
from ocxlib import broker, paths, site

from . import mirror_handlers, tasks  # noqa: F401 (before the fork, so that the three share them)
from .supervisor import forks


def web() -> None:
    from gunicorn.app.wsgiapp import WSGIApplication

    here = site.load()
    hosts = {here.bind} | ({"127.0.0.1"} if here.bind != "0.0.0.0" else set())
    options = [f"--bind={host}:{port}" for host in sorted(hosts) for port in (here.port, *site.app_ports())]
    # One process, because the apps live in it. A thread is made only when all the others are busy.
    options += ["--workers=1", "--worker-class=gthread", "--threads=160", "--graceful-timeout=3"]
    options += ["--keep-alive=30", "--no-control-socket", "--log-level=warning"]
    # A proxy may come from any address, and a client that claims TLS falsely harms only itself.
    options += ["--forwarded-allow-ips=*", "--forwarder-headers="]
    # The REST framework loads these if it can, at 15 MiB. OCX has no use for them.
    sys.modules.update(dict.fromkeys(("django.contrib.postgres.fields", "requests")))  # type: ignore[arg-type]
    connections.close_all()
    sys.argv = ["gunicorn", "ocxweb.wsgi", *options]
    gunicorn = WSGIApplication()
    gunicorn.cfg.set("post_fork", lambda master, _: forks.die_with(master.pid))  # or it would hold the port
    gunicorn.run()


def sync() -> None:
    path = paths.inside("locks") / "sync"
    if not (lock := paths.Lock.if_free(path)):
        click.echo("Another sync worker is running. This one takes over when that one ends.", err=True)
    with lock or paths.Lock(path):
        Worker().run()


def worker() -> None:
    os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's checks would load every page and the admin site
    # More threads than there are tasks, each of which runs one at a time. So none ever waits for another.
    broker.work(app, broker.SERVER_QUEUE, "threads", 8)


def together() -> None:
    """Each in a process of its own."""
    import kombu.transport.redis  # noqa: F401 (all three will, and now they share it)

    connections.close_all()
    name = forks.branch({"web": signal.SIGQUIT, "sync": signal.SIGTERM, "worker": signal.SIGKILL})
    {"web": web, "sync": sync, "worker": worker}[name]()
