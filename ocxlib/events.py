"""Tell live pages, through Redis, that something has changed.

An event is only a topic's name. Whoever hears it reads the facts afresh with their own rights, so one that is repeated
or forged does no harm. After a break in which some may have been lost, a listener hears EVERYTHING.
"""

import atexit
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from . import paths, site

STREAM_PATH = "/live/"
EVERYTHING, APPS, IMPORTS, NODES = "everything", "apps", "imports", "nodes"
RELEASES = "releases"
"""No page hears this one. It wakes the controller."""
THREAD = "thread/"
QUIET_SECONDS = 15
_CHANNEL = "ocx.events"

log = logging.getLogger(__name__)
_dependencies: ContextVar[set[str] | None] = ContextVar("dependencies", default=None)
_guard = threading.Condition()
_unsent: set[str] = set()
_sender: threading.Thread | None = None
_sending = threading.Lock()


def project_topic(name: str) -> str:
    return f"project/{name}"


def thread_topic(id: str) -> str:
    return THREAD + id


def run_log_topic(run: str) -> str:
    return f"log/{run}"


def app_log_topic(project: str, app: str) -> str:
    return f"app-log/{project}/{app}"


def depends_on(*topics: str) -> None:
    """If a live page is being rendered, it is rendered again at these."""
    if (found := _dependencies.get()) is not None:
        found.update(topics)


@contextmanager
def dependencies() -> Iterator[set[str]]:
    token = _dependencies.set(found := set[str]())
    try:
        yield found
    finally:
        _dependencies.reset(token)


def publish(*topics: str) -> None:
    """Call it once the change can be read. A thread sends it, so that no one waits for Redis."""
    global _sender
    with _guard:
        _unsent.update(topics)
        _guard.notify()
        if not (_sender and _sender.is_alive()):  # a fork has no threads
            _sender = threading.Thread(target=_keep_sending, daemon=True)
            _sender.start()


def _keep_sending() -> None:
    while True:
        with _guard:
            _guard.wait_for(lambda: _unsent)
        _send()
        time.sleep(0.01)  # a burst shares one message


@atexit.register
def _send() -> None:
    with _sending:
        with _guard:
            message = " ".join(_unsent)
            _unsent.clear()
        try:
            if message:
                client().publish(_CHANNEL, message)
        except Exception as error:
            log.debug("Redis did not take an event: %s", error)


def listen() -> Iterator[set[str]]:
    """Each message's topics, and none after QUIET_SECONDS. While Redis is down it gives EVERYTHING each second."""
    while True:
        try:
            with client().pubsub() as subscription:
                subscription.subscribe(_CHANNEL)
                while True:
                    if not (message := subscription.get_message(timeout=QUIET_SECONDS)):
                        yield set()
                    elif message["type"] == "message":
                        yield set(message["data"].decode(errors="replace").split())
                    else:  # it has subscribed, perhaps again
                        yield {EVERYTHING}
        except Exception as error:
            log.debug("Redis gives no events: %s", error)
        time.sleep(1)
        yield {EVERYTHING}


def client() -> Any:
    return _redis(_url())


def _url() -> str:
    return site.redis_url().replace("redis+socket://", "unix://") or f"unix://{paths.socket('redis')}"


@lru_cache(1)
def _redis(url: str) -> Any:
    import redis  # an app host with no apps is spared its memory

    return redis.Redis.from_url(url, socket_timeout=2, socket_connect_timeout=2, health_check_interval=QUIET_SECONDS)
