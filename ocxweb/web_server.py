"""`ocx web`."""

import asyncio
import os
import signal
import sys

import click
from django.conf import settings
from django.db import connections
from gunicorn.app.wsgiapp import WSGIApplication
from gunicorn.sock import create_sockets
from gunicorn.workers.gasgi import ASGIWorker

from core.cli import set_up_django
from ocxlib import paths

from .supervisor.forked_command import die_with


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
    gunicorn.cfg.set("post_fork", lambda master, _: die_with(master.pid))  # or it would outlive it
    return gunicorn


def _run_without_master(gunicorn: WSGIApplication) -> None:
    log = gunicorn.cfg.logger_class(gunicorn.cfg)
    _WebWorker(0, os.getppid(), create_sockets(gunicorn.cfg, log), gunicorn, 0, gunicorn.cfg, log).init_process()


@click.command()
@click.option("--supervised", is_flag=True, hidden=True)
def web(supervised: bool) -> None:
    """Run only the dashboard and the APIs, on a socket that the proxy reaches."""
    set_up_django()
    if supervised and settings.WEB_PROCESSES == 1:  # its parent restarts it, so a master would only take memory
        _run_without_master(_gunicorn())
    else:
        _gunicorn().run()
