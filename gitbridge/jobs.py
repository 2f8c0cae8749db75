"""One import at a time for each name, and its progress. A lock that dies with its process shows that it is running.

The dashboard queues an import as a file, which the task `run_imports` takes. That file holds passwords, so it is
encrypted, and is deleted before the fetch begins. Nothing of it goes through Redis.
"""

import logging
import shutil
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

from core.mirror import projects
from core.mirror.copier import Progress
from ocxlib import events, paths
from ocxlib.errors import Busy, OcxError

from . import importer, remotes
from .importer import Order

_ORDER = TypeAdapter(Order)
_CUT_OFF = "It was stopped before its end. Nothing is harmed: start it again."
_CANCELLED = "It was cancelled. Nothing is harmed."

log = logging.getLogger(__name__)


class Job(BaseModel):
    name: str
    address: str
    state: Literal["running", "succeeded", "failed", "refused", "stopped"] = "running"
    """`refused` is the failure of another address than the project's own."""
    fault: str = ""
    """Why the last update from the project's own source failed, until one succeeds."""
    failures: int = 0
    """In a row."""
    text: str = "Starting"
    done: int = 0
    total: int = 0
    at: datetime = Field(default_factory=timezone.now)

    @property
    def status(self) -> str:
        """Of its project."""
        return ("failed" if self.fault else "ready") if self.state == "refused" else self.state

    def save(self) -> None:
        paths.write_privately(_record(self.name), self.model_dump_json())
        events.publish(events.IMPORTS)


class Cancelled(OcxError):
    pass


def _cancel_file(name: str) -> Path:
    return paths.inside("git") / f"{name}.cancel"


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
    return {path.stem: job for path in paths.inside("git").glob("*.json") if (job := last(path.stem))}


def last(name: str) -> Job | None:
    with suppress(FileNotFoundError, ValueError):  # dismissed meanwhile, or emptied by a power cut
        return _last(name)
    return None


def _last(name: str) -> Job:
    try:
        lock = paths.Lock(_lock_path(name), seconds=0, shared=True)
    except BlockingIOError:
        return Job.model_validate_json(_record(name).read_bytes())
    with lock:
        job = Job.model_validate_json(_record(name).read_bytes())
        if job.state == "running" and not _order_file(name).exists():
            job.state, job.text = "failed", _CUT_OFF
        return job


def cancel(name: str) -> None:
    try:
        with _claim(name):
            if _order_file(name).exists() and (job := _stored(name)):
                _order_file(name).unlink()
                job.model_copy(update={"state": "stopped", "text": _CANCELLED, "at": timezone.now()}).save()
    except Busy:
        _cancel_file(name).touch()


def _stored(name: str) -> Job | None:
    """For the holder of its lock."""
    with suppress(FileNotFoundError, ValueError):
        return Job.model_validate_json(_record(name).read_bytes())
    return None


def _begun(order: Order, text: str) -> Job:
    before = _stored(order.name)
    job = Job(name=order.name, address=order.source.address, text=text)
    return job.model_copy(update={"fault": before.fault, "failures": before.failures}) if before else job


def dismiss(name: str) -> None:
    with _claim(name):
        if not projects.is_or_was_listed(name):
            shutil.rmtree(remotes.folder_of(name), ignore_errors=True)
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
    enqueue_unchecked(order)


def enqueue_unchecked(order: Order) -> None:
    """For an order that no one waits for. What is wrong with it shows as the job's failure."""
    with _claim(order.name):
        if _order_file(order.name).exists():
            raise _busy(order.name)
        _begun(order, "Waiting for its turn").save()
        paths.write_privately(_order_file(order.name), bytes(_box().encrypt(_ORDER.dump_json(order))))


def queued() -> list[str]:
    return sorted(path.stem for path in paths.inside("git").glob("*.order"))


def run_queued() -> None:
    for name in (name for name in queued() if _order_file(name).exists()):  # another process may have taken it
        try:
            with _claim(name):
                encrypted = _order_file(name).read_bytes()
                _order_file(name).unlink()
                _work(_ORDER.validate_json(_box().decrypt(encrypted)), lambda *_: None)
        except (OcxError, FileNotFoundError, CryptoError) as error:  # also one that was dismissed meanwhile
            log.warning("The import of %s failed: %s", name, error)


def _work(order: Order, also: Progress) -> str:
    job, saved, is_own = _begun(order, "Starting"), 0.0, importer.is_from_own_source(order)
    _cancel_file(order.name).unlink(missing_ok=True)

    def progress(step: str, done: int, total: int) -> None:
        nonlocal saved
        also(step, done, total)
        if _cancel_file(order.name).exists():
            raise Cancelled(_CANCELLED)
        if step != job.text or time.monotonic() - saved > 0.3:
            job.text, job.done, job.total, saved = step, done, total, time.monotonic()
            job.save()

    job.save()
    state, text = "failed", _CUT_OFF
    try:
        state, text = "succeeded", importer.execute(order, progress)
    except OcxError as error:
        state = "stopped" if isinstance(error, Cancelled) else "failed" if is_own else "refused"
        text = str(error) if is_own else f"{order.source.address} was not imported. {error}"
        raise
    except OSError as error:
        text = f"The import of {order.name} failed: {error.strerror}. Check the data folder's disk, and try again."
        raise OcxError(text) from error
    except Exception:
        text = "This is a bug in OCX. The server's output has the cause."
        raise
    finally:
        fault = {"failed": text, "succeeded": ""}.get(state, job.fault)
        job.failures = {"failed": job.failures + 1, "succeeded": 0}.get(state, job.failures)
        job.model_copy(update={"state": state, "text": text, "fault": fault, "at": timezone.now()}).save()
        _cancel_file(order.name).unlink(missing_ok=True)
    return text
