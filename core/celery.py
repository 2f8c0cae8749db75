"""The server's Celery app."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps

from ocxlib import broker
from ocxlib.retries import attempt

THREADS = 8
"""More than there are tasks, each of which runs one at a time. So none ever waits for another."""

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ocxweb.settings")

app = broker.celery_app("ocx", broker.url())
app.autodiscover_tasks()
_without_redis = ThreadPoolExecutor(THREADS)


def send(task: str) -> bool:
    """To the server's worker. Returns whether Redis took it. If it is lost, the next sweep sends another."""
    return broker.send(app, task, broker.SERVER_QUEUE)


def hand_on(task: str) -> None:
    """From one of the worker's tasks to another, in a thread of its own even if Redis does not take it."""
    if not send(task):
        _without_redis.submit(attempt, app.tasks[task])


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
