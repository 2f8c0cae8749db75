"""One import at a time for each name, and its progress. A lock that dies with its process shows that it is running.

The dashboard queues an import as a file, which the task `run_imports` takes. That file holds passwords, so it is
encrypted, and is deleted before the fetch begins. Nothing of it goes through Redis.
"""

import logging
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from django.utils import timezone
from django.utils.crypto import salted_hmac
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox
from pydantic import BaseModel, Field, TypeAdapter

from core.mirror.copier import Progress
from ocxlib import events, paths
from ocxlib.errors import Busy, OcxError

from . import importer
from .importer import Order

_ORDER = TypeAdapter(Order)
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
        events.publish(events.IMPORTS)


def _record(name: str) -> Path:
    return paths.inside("git") / f"{name}.json"


def _order_file(name: str) -> Path:
    return paths.inside("git") / f"{name}.order"


def _box() -> SecretBox:
    return SecretBox(salted_hmac("gitbridge.order", "", algorithm="sha256").digest())


def _lock_path(name: str) -> Path:
    return paths.inside("locks") / f"{name}.import"


def _claim(name: str) -> paths.Lock:
    for _ in range(10):  # a page that looks at the job has the lock for a moment
        if lock := paths.Lock.if_free(_lock_path(name)):
            return lock
        time.sleep(0.02)
    raise _busy(name)


def _busy(name: str) -> Busy:
    return Busy(f"{name} is being imported already. Wait for that to end.")


def everything() -> dict[str, Job]:
    """The last job of each name."""
    found = {}
    for path in paths.inside("git").glob("*.json"):
        with suppress(FileNotFoundError, ValueError):  # dismissed meanwhile, or emptied by a power cut
            found[path.stem] = _last(path.stem)
    return found


def _last(name: str) -> Job:
    try:
        lock = paths.Lock(_lock_path(name), wait=False, shared=True)
    except BlockingIOError:
        return Job.model_validate_json(_record(name).read_bytes())
    with lock:
        job = Job.model_validate_json(_record(name).read_bytes())
        if job.state == "running" and not _order_file(name).exists():
            job.state, job.text = "failed", _CUT_OFF
        return job


def dismiss(name: str) -> None:
    with _claim(name):
        importer.clean_up(name)
        _order_file(name).unlink(missing_ok=True)
        _record(name).unlink(missing_ok=True)


def run(order: Order, progress: Progress) -> str:
    """In this process. It replaces a queued import of that name."""
    importer.check(order)
    with _claim(order.name):
        _order_file(order.name).unlink(missing_ok=True)
        return _work(order, progress)


def enqueue(order: Order) -> None:
    importer.check(order)
    with _claim(order.name):
        if _order_file(order.name).exists():
            raise _busy(order.name)
        Job(name=order.name, address=order.source.address, text="Waiting for its turn").save()
        paths.write_privately(_order_file(order.name), bytes(_box().encrypt(_ORDER.dump_json(order))))


def queued() -> list[str]:
    return sorted(path.stem for path in paths.inside("git").glob("*.order"))


def run_queued() -> None:
    for name in queued():
        try:
            with _claim(name):
                encrypted = _order_file(name).read_bytes()
                _order_file(name).unlink()
                _work(_ORDER.validate_json(_box().decrypt(encrypted)), lambda *_: None)
        except (OcxError, FileNotFoundError, CryptoError) as error:  # also one that was dismissed meanwhile
            log.warning("The import of %s failed: %s", name, error)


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
        text = "This is a bug in OCX. The server's output has the cause."
        raise
    finally:
        job.model_copy(update={"state": state, "text": text, "at": timezone.now()}).save()
    return text
