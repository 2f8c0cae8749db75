"""One import at a time for each name, and how it stands. A lock that dies with its process shows that it goes on."""

import fcntl
import json
import logging
import subprocess
import threading
import time
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import IO, Literal

from django.utils import timezone
from pydantic import BaseModel, Field

from core.mirror.copier import Progress
from ocxlib import OCX_COMMAND, paths
from ocxlib.errors import Busy, OcxError

from . import importer
from .importer import Order
from .sources import Source

_CUT_OFF = "It was stopped before its end. Nothing is harmed: start it again."

log = logging.getLogger(__name__)


class Job(BaseModel):
    name: str
    address: str
    state: Literal["running", "succeeded", "failed"] = "running"
    text: str = "Starting"
    done: int = 0
    total: int = 0
    at: datetime = Field(default_factory=timezone.now)

    def save(self) -> None:
        paths.write_privately(_record(self.name), self.model_dump_json())


def _record(name: str) -> Path:
    return paths.inside("git") / f"{name}.json"


def _lock_file(name: str) -> IO[bytes]:
    return (paths.inside("locks") / f"{name}.import").open("ab")


def _take(lock: IO[bytes], how: int) -> bool:
    try:
        fcntl.flock(lock, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _claim(name: str) -> IO[bytes]:
    lock = _lock_file(name)
    for _ in range(10):  # a page that looks at the job has the lock for a moment
        if _take(lock, fcntl.LOCK_EX):
            return lock
        time.sleep(0.02)
    lock.close()
    raise Busy(f"{name} is being imported already. Wait for that to end.")


def everything() -> dict[str, Job]:
    """The last job of each name."""
    found = {}
    for path in paths.inside("git").glob("*.json"):
        with _lock_file(path.stem) as lock:
            is_over = _take(lock, fcntl.LOCK_SH)
            try:
                job = found[path.stem] = Job.model_validate_json(path.read_bytes())
            except (FileNotFoundError, ValueError):  # dismissed meanwhile, or emptied by a power cut
                continue
        if is_over and job.state == "running":
            job.state, job.text = "failed", _CUT_OFF
    return found


def dismiss(name: str) -> None:
    with _claim(name):
        importer.clear_up(name)
        _record(name).unlink(missing_ok=True)


def run(order: Order, progress: Progress) -> str:
    importer.check(order)
    with _claim(order.name):
        return _work(order, progress)


def start(order: Order) -> None:
    """In a process of its own, which inherits the lock and reads the order, with its secrets, from a pipe."""
    importer.check(order)
    with _claim(order.name) as lock:
        Job(name=order.name, address=order.source.address).save()
        process = subprocess.Popen(
            [*OCX_COMMAND, "project", "job"], stdin=subprocess.PIPE, pass_fds=[lock.fileno()], start_new_session=True
        )
    threading.Thread(target=process.communicate, args=[json.dumps(asdict(order)).encode()], daemon=True).start()


def go_on(written: str) -> None:
    """What the process of `start` does."""
    fields = json.loads(written)
    order = Order(**fields | {"source": Source(**fields["source"])})
    try:
        _work(order, lambda *_: None)
    except OcxError as error:
        log.warning("The import of %s failed: %s", order.name, error)


def _work(order: Order, also: Progress) -> str:
    job, saved = Job(name=order.name, address=order.source.address), 0.0

    def progress(step: str, done: int, total: int) -> None:
        nonlocal saved
        also(step, done, total)
        if step != job.text or time.monotonic() - saved > 0.3:
            job.text, job.done, job.total, saved = step, done, total, time.monotonic()
            job.save()

    job.save()
    state, text = "failed", _CUT_OFF
    try:
        state, text = "succeeded", importer.execute(order, progress)
    except OcxError as error:
        text = str(error)
        raise
    except OSError as error:
        text = f"The import of {order.name} failed: {error.strerror}. Check the data folder's disk, and try again."
        raise OcxError(text) from error
    except Exception:
        text = "This is a fault in OCX. The server's output has the cause."
        raise
    finally:
        job.model_copy(update={"state": state, "text": text, "at": timezone.now()}).save()
    return text
