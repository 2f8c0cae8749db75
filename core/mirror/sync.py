"""Bring the mirror up to Fossil, and Fossil up to the outbox. Any process may: a lock makes them take turns."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from django.db import transaction
from django.db.models import Max

from ocxlib import disks, events, paths
from ocxlib.errors import Busy, Corrupt, OcxError, Unreadable
from ocxlib.fossil import artifacts
from ocxlib.fossil.repository import Repository

from . import (
    authority,
    bulk,
    chat,
    copier,
    heartbeat,
    hot_queries,
    outbox,
    pages,
    reader,
    rebuilding,
    shuns,
    snapshot,
    statistics,
    transactions,
    write_lock,
)
from .copier import Progress
from .handlers import handlers
from .models import Artifact, Outgoing, Project, Rebuilding, WriteKey

ATTACHED_AT = "ocx-attached-at"
"""The setting that holds the repository's last receipt when OCX was first attached."""

write_key: ContextVar[str] = ContextVar("write_key", default="")
"""While it names a WriteKey, `write` makes at most one artifact for that key, however often it is called."""

_TURN_SECONDS = 20
_WRITE_SECONDS = 15
_AWAIT_SECONDS = 2
_turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

log = logging.getLogger(__name__)


def _quietly(step: str, done: int, total: int) -> None:
    pass


def catch_up(project: Project, progress: Progress = _quietly, *, sending: bool = True) -> None:
    """Without `sending`, what waits in the outbox is left to its writer, unless reading adds to it."""
    with turn(project), project.open() as repository:
        _refresh(project)
        if not sending and project.ready:
            before = outbox.added_here()
            _mirror_sent(project, repository, progress, outbox.arrived(project, repository))
            if outbox.added_here() == before:
                return
        # Later rounds send what reading brought about. Any more is the sync worker's, or its own writer's.
        tried: set[int] = set()
        for later in (False, True, True):
            # A write during a first sync would make what is still unread look judged, were it interrupted.
            sent = outbox.send(project, repository, tried) if project.ready else []
            if later and not sent:
                break
            _mirror_sent(project, repository, progress, sent)


def send_outbox(project: Project, artifact: str) -> bool:
    """Only pushes, and returns whether Fossil has the artifact of that hash. The next catch-up mirrors it."""
    with turn(project), project.open() as repository:
        _refresh(project)
        if project.ready:
            outbox.send(project, repository, set())
        return bool(repository.blobs([artifact]))


def _refresh(project: Project) -> None:
    (stored,) = hot_queries.progress(project)
    vars(project).update(zip(hot_queries.PROGRESS, stored, strict=True))


def _mirror_sent(project: Project, repository: Repository, progress: Progress, sent: list[int]) -> None:
    _mirror(project, repository, progress)
    if sent:
        hot_queries.delete_outgoing(sent)


def is_behind(project: Project, *, but: str = "") -> bool:
    """Whether Fossil has received something that the mirror lacks, from any login but that one."""
    with project.open() as repository:
        return _was_replaced(project, repository) or repository.has_receipts_after(project.cursor, but)


def _was_replaced(project: Project, repository: Repository) -> bool:
    return bool(project.cursor) and repository.fingerprint(project.cursor) != project.fingerprint


def catch_up_if_behind(project: Project) -> None:
    if is_behind(project):
        catch_up(project)


def await_mirror(project: Project) -> None:
    """Gives the sync worker a moment, so that a caller reads what they have just pushed. It writes nothing itself."""
    deadline = time.monotonic() + _AWAIT_SECONDS
    with project.open() as repository:
        pushed = repository.last_receipt()
    while project.ready and not snapshot.is_open() and (project.cursor < pushed or hot_queries.unread(project)):
        if time.monotonic() > deadline or heartbeat.SYNC not in heartbeat.alive():
            return
        time.sleep(0.005)
        _refresh(project)


def check_write_lock(project: Project, if_held: Callable[[Project], None]) -> None:
    """Notes whether another program holds it. `if_held` is called in a transaction, while nothing is pushed."""
    with turn(project), project.open() as repository:
        project.refresh_from_db(fields=["held_up"])
        if not write_lock.check(project, repository):
            with transactions.of(project):
                if_held(project)


def await_turn(project: Project) -> None:
    with turn(project):
        pass


def was_written() -> bool:
    """Whether this is a call that is repeated under its key, after its write was made."""
    return bool(write_key.get()) and WriteKey.objects.filter(pk=write_key.get()).exclude(artifact="").exists()


def mark_written(name: str) -> None:
    """For a write that does not go through `write`. Call it in that write's transaction."""
    WriteKey.objects.filter(pk=write_key.get()).update(artifact=name)


def write(project: Project, artifact: artifacts.Artifact, files: Iterable[bytes] = ()) -> str:
    """Returns the artifact's hash once it is in Fossil and in the mirror."""
    keyed = WriteKey.objects.filter(pk=write_key.get()) if write_key.get() else WriteKey.objects.none()
    with transactions.of(project):
        name = keyed.values_list("artifact", flat=True).first() or outbox.add(project, artifact, files=files).hash
        keyed.update(artifact=name)
    unsent = Outgoing.objects.filter(project=project, hash=name)
    deadline, is_unreadable = time.monotonic() + _WRITE_SECONDS, False
    try:
        catch_up(project)
        while project.held_up and time.monotonic() < deadline:
            time.sleep(0.2)
            catch_up(project)
    except (Busy, Corrupt) as error:
        log.warning("%s", error)
        is_unreadable = isinstance(error, Unreadable | Corrupt)
    refusal = unsent.values_list("fault", flat=True).first()
    if refusal:
        unsent.delete()
        keyed.update(artifact="")
        raise OcxError(refusal)
    if refusal is not None:
        why = "The repository cannot be read" if is_unreadable else "Fossil is busy"
        why = "The repository cannot be written" if project.is_unwritable else why
        why = "The server's disk is full" if disks.full() else why
        raise Busy(f"{why}. OCX has kept this, and will write it when it can: do not send it again.")
    return name


def write_all(project: Project, posts: Sequence[artifacts.Artifact]) -> str:
    """Returns the last one's hash. The others are in the outbox by then, so none is lost."""
    with transactions.of(project):
        for post in [] if was_written() else posts[:-1]:
            outbox.add(project, post)
    return write(project, posts[-1])


def rebuild(project: Project, progress: Progress = _quietly) -> None:
    """In short transactions, so that it holds up no other project. If it is interrupted, the next catch-up goes on."""
    if Outgoing.objects.filter(project=project).exists():
        catch_up(project)
    with turn(project), project.open() as repository:
        _refresh(project)
        snapshot.discard(project)
        has_readers = project.ready and heartbeat.alive() and not _was_replaced(project, repository)
        with snapshot.kept(project) if has_readers else nullcontext():
            rebuilding.begin(project)
            _mirror(project, repository, progress)
    catch_up(project)


def read_pages_again(project: Project) -> None:
    with turn(project), transactions.of(project, mirroring=True):
        _refresh(project)
        if project.ready:
            pages.read_again(project)


@contextmanager
def at_rest(project: Project) -> Iterator[None]:
    """Nothing is pushed or mirrored inside."""
    catch_up(project)
    with turn(project):
        project.require_whole()
        yield


def is_taken(project: Project) -> bool:
    """Whether someone has its turn."""
    return paths.is_locked(f"locks/{project.name}.project")


@contextmanager
def turn(project: Project, seconds: float = _TURN_SECONDS) -> Iterator[None]:
    if snapshot.is_open():
        raise Rebuilding(project.name)
    if not _turns[project.name].acquire(timeout=seconds):
        raise Busy(f"Writes to {project.name} are held up.")
    try:
        with paths.turn(f"{project.name}.project", seconds):
            yield
    finally:
        _turns[project.name].release()


def _mirror(project: Project, repository: Repository, progress: Progress) -> None:
    if _was_replaced(project, repository):
        log.warning("%s was replaced or restored. Its mirror is being rebuilt.", repository.path)
        snapshot.discard(project)
        rebuilding.begin(project)
    if not project.ready:
        progress = rebuilding.giving_way(progress)
    if project.has_old_rows:
        rebuilding.delete_old_rows(project, progress)
    threads: set[str] = set()
    with nullcontext() if project.ready else bulk.larger_cache():
        copied = copier.copy(project, repository, progress, threads.update)
        if not project.ready:
            _look_back(project, repository)
        read = reader.read(project, repository, progress)
    shunned = shuns.apply(project, repository)
    chat.copy(project, repository)
    if copied or read or shunned or not project.ready:
        with transactions.of(project, mirroring=True):
            if not project.ready:
                project.ready, project.horizon, project.generation = True, 0, project.generation + 1
                project.save(update_fields=["ready", "horizon", "generation"])
                transaction.on_commit(lambda: snapshot.discard(project))  # a rebuild that was killed leaves it
                handlers().rebuilt(project)
                statistics.analyze()
            handlers().caught_up(project)
        topics = events.project_topic(project.name), *map(events.thread_topic, threads)
        transaction.on_commit(lambda: events.publish(*topics))


def _look_back(project: Project, repository: Repository) -> None:
    attached_at = repository.setting(ATTACHED_AT)
    if not attached_at.isdecimal():
        raise OcxError(f"{repository.path} is not attached to OCX. Start `ocx up` again to attach it.")
    own = Artifact.objects.filter(project=project, own=True)
    project.attached_at = int(attached_at)
    project.horizon = project.horizon or own.aggregate(last=Max("receipt__number"))["last"] or 0
    project.save(update_fields=["attached_at", "horizon"])
    authority.recall(project)
    unseen = Artifact.objects.filter(project=project, receipt__number__gt=max(project.attached_at, project.horizon))
    unseen.filter(kind__in=("checkin", "control")).update(unread=True)
