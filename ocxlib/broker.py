"""Celery's settings, shared by the server and the nodes. A message only wakes a worker, and may be lost."""

import logging
import os
import ssl
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from celery import Celery, bootsteps, platforms, uuid
from celery.worker import strategy
from kombu import Message, Queue
from kombu.exceptions import OperationalError
from redis.exceptions import NoPermissionError, RedisError

from . import paths, site

SERVER_QUEUE = "server"
WAKE = "nodes.wake"
_SOCKET = "redis+socket://"

log = logging.getLogger(__name__)
_down_until = 0.0


def url() -> str:
    """Of the shared Redis, or else of the private one."""
    return site.redis_url() or f"{_SOCKET}{paths.socket('redis')}"


def for_node(private: str, as_user: str) -> str:
    """Which Redis a node uses, of those that its server offers. Its own OCX_REDIS_URL replaces the address."""
    if "OCX_REDIS_URL" in os.environ:
        own = site.redis_url()
        return with_login(own, urlsplit(as_user).netloc.rpartition("@")[0]) if own and as_user else own
    if private.startswith(_SOCKET) and os.access(Path(private.removeprefix(_SOCKET)).parent, os.W_OK):
        return private
    return as_user or site.redis_url()  # which only a node in the server's own data folder has


def with_login(url: str, login: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()


def celery_app(name: str, url: str) -> Celery:

    class Reconnect(bootsteps.Step):
        """Celery would end at anything in a queue that is no message. It connects again instead."""

        def __init__(self, consumer: Any, **_: object) -> None:
            consumer.connection_errors += (Exception,)

    class LeavePop(bootsteps.StartStopStep):
        """On closing, kombu would wait for its blocking pop to end."""

        requires = ("celery.worker.consumer.tasks:Tasks",)

        def shutdown(self, consumer: Any) -> None:
            if consumer.task_consumer:
                consumer.task_consumer.channel._in_poll = None

    app = Celery(name, broker=url)
    app.conf.update(
        accept_content=["json"],
        task_annotations={"*": {"Strategy": f"{__name__}:_by_name_alone"}},
        task_ignore_result=True,
        task_publish_retry=False,
        # With early acks, this keeps a worker alive when Redis dies under it.
        worker_disable_prefetch=True,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"max_retries": 0, "socket_timeout": 5, "socket_connect_timeout": 2},
        broker_connection_timeout=2,
    )
    app.steps["consumer"].update((Reconnect, LeavePop))
    if url.startswith("rediss://"):  # Celery would trust any certificate
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    return app


def _by_name_alone(task: Any, app: Celery, consumer: Any) -> Callable[..., object]:
    """Others may write to a shared Redis. Were a message's options applied, its time limit would kill a run."""
    handle = strategy.default(task, app, consumer)

    def handle_bare(_message: Message, _body: object, *acknowledging: Any) -> object:
        headers = {"task": task.name, "id": uuid()}
        bare = Message("[[], {}, {}]", content_type="application/json", content_encoding="utf-8", headers=headers)
        return handle(bare, None, *acknowledging)

    return handle_bare


def work(app: Celery, queue: str, pool: str, slots: int) -> None:
    """Returns when the worker ends. Celery's own command would load an interactive shell, at 10 MiB."""
    warnings.filterwarnings("ignore", "You're running the worker with superuser")  # containers give up root
    vars(platforms)["_setproctitle"] = None  # or `ps` would no longer show which `ocx` command this is
    alone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    options = {"hostname": queue, "queues": [queue], "pool_cls": pool, "concurrency": slots, **alone}
    # So it only pops its queue, which is all that a node's Redis user may do.
    app.conf.task_queues = [Queue(queue, no_declare=True)]
    app.conf.broker_transport_options |= {"ack_emulation": False, "priority_steps": [0]}
    app.conf.broker_transport_options |= {"polling_interval": 10}  # of one blocking pop, which a message ends at once
    make: Any = app.Worker
    make(quiet=True, loglevel="WARNING", **options).start()


def node_queue(node: str) -> str:
    return f"node.{node}"


def send(app: Celery, task: str, queue: str) -> bool:
    """Whether Redis took it. It has no time of expiry, because a node's clock may be wrong."""
    global _down_until
    try:
        if time.monotonic() > _down_until:
            with app.producer_or_acquire() as producer:  # `send_task` would take longer than Redis, for unused options
                producer.publish([[], {}, {}], routing_key=queue, headers={"task": task, "id": uuid()})
            return True
    except (OperationalError, RedisError) as error:
        _down_until = time.monotonic() + 1  # each try may take seconds
        log.info("Redis did not take %s: %s", task, error)
    return False


def connection_error(app: Celery) -> str:
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except OperationalError as error:
        return str(error)
    return ""


@contextmanager
def _client(app: Celery) -> Iterator[Any]:
    with app.connection_for_write() as connection:
        channel: Any = connection.ensure_connection(max_retries=0).default_channel
        yield channel.client


def write_error(app: Celery) -> str:
    """Also if it is full, or is a replica. A node's user may not try this."""
    try:
        with _client(app) as client:
            client.set("ocx.probe", "", ex=1)
    except NoPermissionError:  # its user may have only the keys of the queues
        return ""
    except (OperationalError, RedisError) as error:
        return str(error)
    return ""


def waiting(app: Celery, queue: str) -> int:
    with suppress(OperationalError, RedisError), _client(app) as client:
        return int(client.llen(queue))
    return 0
