"""The server's three Python services."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable

import click
from django.conf import settings
from django.db import connections
from gunicorn.app.wsgiapp import WSGIApplication
from gunicorn.sock import create_sockets
from gunicorn.workers.gasgi import ASGIWorker

from core.celery import app
from core.cli import set_up_django
from core.mirror.worker import Worker
from ocxlib import broker, paths

from . import mirror_handlers, tasks  # noqa: F401 (before the fork, so that the three share them)
from .supervisor import forks


class _WebWorker(ASGIWorker):  # type: ignore[misc]
    """gunicorn's own would wait for streams that never end, and notice a signal only after a second."""

    def handle_quit_signal(self) -> None:
        os._exit(0)

    def handle_exit_signal(self) -> None:
        from .asgi import threads

        async def finish() -> None:
            while threads.unfinished:
                await asyncio.sleep(0.02)
            self.handle_quit_signal()

        super().handle_exit_signal()
        self._finishing = self.loop.create_task(finish())

    def notify(self) -> None:
        super().notify()
        signal.alarm(self.cfg.timeout)  # ends it if its event loop is stuck, even where no master watches it
        for listener in self.sockets:  # asyncio cuts the backlog to 100, and tabs come back all at once
            listener.listen(self.cfg.backlog)


def _gunicorn() -> WSGIApplication:
    options = [f"--bind=unix:{paths.socket('web')}", "--umask=63", "--asgi-lifespan=off"]
    options += [f"--workers={settings.WEB_PROCESSES}"]
    options += ["--timeout=120", "--graceful-timeout=3", "--keep-alive=30", "--no-control-socket"]
    # The proxy has limited the size of the head already.
    options += ["--log-level=warning", "--limit-request-line=0", "--limit-request-field_size=0"]
    # A client that claims TLS falsely harms only itself.
    options += ["--forwarded-allow-ips=*", "--forwarder-headers="]
    connections.close_all()
    sys.argv = ["gunicorn", "ocxweb.asgi", *options]
    gunicorn = WSGIApplication()
    gunicorn.cfg.set("worker_class", _WebWorker)
    gunicorn.cfg.set("post_fork", lambda master, _: forks.die_with(master.pid))  # or it would outlive it
    return gunicorn


def _web() -> None:
    """Run only the dashboard and the APIs, on a socket that the proxy reaches."""
    _gunicorn().run()


def _only_web_worker() -> None:
    """With no master process, since this one's parent restarts it already."""
    gunicorn = _gunicorn()
    log = gunicorn.cfg.logger_class(gunicorn.cfg)
    _WebWorker(0, os.getppid(), create_sockets(gunicorn.cfg, log), gunicorn, 0, gunicorn.cfg, log).init_process()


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
    {"web": _web if settings.WEB_PROCESSES > 1 else _only_web_worker, "sync": _sync, "worker": _worker}[name]()


def _command(service: Callable[[], None]) -> click.Command:
    def start() -> None:
        set_up_django()
        service()

    return click.Command(None, callback=start, help=service.__doc__)


web, sync, worker, together = map(_command, (_web, _sync, _worker, _together))
