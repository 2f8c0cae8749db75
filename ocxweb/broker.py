"""Celery's settings, shared by the server and the nodes. A message only wakes a worker, and may be lost."""

import logging

from celery import Celery
from kombu.exceptions import OperationalError

SERVER_QUEUE = "server"
WAKE = "nodes.wake"

log = logging.getLogger(__name__)


def celery_app(name: str, url: str) -> Celery:
    app = Celery(name, broker=url)
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,
        # With early acks, this keeps a worker alive when Redis dies under it.
        worker_disable_prefetch=True,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"max_retries": 0, "socket_timeout": 5},
    )
    return app


def worker_arguments(queue: str, slots: int) -> list[str]:
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=WARNING"]
    return ["--quiet", "worker", f"--queues={queue}", f"--concurrency={slots}", f"--hostname={queue}", *quiet]


def node_queue(node: str) -> str:
    return f"node.{node}"


def send(app: Celery, task: str, queue: str) -> None:
    try:
        app.send_task(task, queue=queue, expires=60, ignore_result=True)
    except OperationalError as error:
        log.info("Redis did not take %s, which will be sent again: %s", task, error)
