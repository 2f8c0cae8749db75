"""The server's Celery app."""

import os
import threading
from collections.abc import Callable
from functools import wraps

from ocxlib import broker

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ocxweb.settings")

app = broker.celery_app("ocx", broker.url())
app.autodiscover_tasks()


def send(task: str) -> bool:
    """To the server's worker. Returns whether Redis took it. If it is lost, the next sweep sends another."""
    return broker.send(app, task, broker.SERVER_QUEUE)


def one_at_a_time(task: Callable[[], None]) -> Callable[[], None]:
    """Skips the task while it is running already, so that a slow one never fills the worker's threads."""
    running = threading.Lock()

    @wraps(task)
    def run() -> None:
        if running.acquire(blocking=False):
            try:
                task()
            finally:
                running.release()

    return run
