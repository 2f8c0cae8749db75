"""`ocx sync` and `ocx worker`."""

import os
import threading

import click
from celery.signals import celeryd_after_setup

from core.celery import THREADS, app
from core.cli import set_up_django
from core.mirror.worker import Worker
from ocxlib import broker, paths
from ocxlib.retries import attempt

from . import tasks


@click.command()
def sync() -> None:
    """Run only the sync worker. A second one waits until the first is gone."""
    set_up_django()
    _sync()


@click.command()
@click.option("--with-sync", is_flag=True, hidden=True)
def worker(with_sync: bool) -> None:
    """Run only the server's Celery worker."""
    set_up_django()
    os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's checks would load every page and the admin site

    @celeryd_after_setup.connect  # once Celery's settings are final, since both reach Redis with them
    def start_loops(**_: object) -> None:
        for loop in [tasks.sweep_while_redis_fails, *[_sync_or_exit] * with_sync]:
            threading.Thread(target=loop, daemon=True).start()

    broker.work(app, broker.SERVER_QUEUE, "threads", THREADS)


def _sync() -> None:
    path = paths.inside("locks") / "sync"
    if not (lock := paths.Lock.if_free(path)):
        click.echo("Another sync worker is running. This one takes over when that one ends.", err=True)
    with lock or paths.Lock(path):
        Worker().run()


def _sync_or_exit() -> None:
    attempt(_sync)
    os._exit(1)  # so that it is restarted
