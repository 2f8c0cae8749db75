"""Bring the mirror up to Fossil, and Fossil up to the outbox. Any process may: a lock makes them take turns."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from django.apps import apps
from django.db import connection, transaction
from django.db.models import Max

from ocxlib import disks, events, paths
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import artifacts
from ocxlib.fossil.repository import Repository

from . import authority, bulk, chat, copier, hot_queries, outbox, reader, shuns, statistics
from .copier import Progress
from .handlers import handlers
from .models import Artifact, Mirrored, Outgoing, Project, WriteKey

ATTACHED_AT = "ocx-attached-at"
"""The setting that holds the repository's last receipt when OCX was first attached."""

write_key: ContextVar[str] = ContextVar("write_key", default="")
"""While it names a WriteKey, `write` makes at most one artifact for that key, however often it is called."""

_TURN_SECONDS = 20
_turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

log = logging.getLogger(__name__)


def _quietly(step: str, done: int, total: int) -> None:
    pass


def catch_up(project: Project, progress: Progress = _quietly) -> None:
    with _turn(project), project.open() as repository:
        (stored,) = hot_queries.progress(project)
        vars(project).update(zip(hot_queries.PROGRESS, stored, strict=True))
        # Later rounds send what reading brought about. Any more is the sync worker's, or its own writer's.
        tried: set[int] = set()
        for later in (False, True, True):
            # A write during a first sync would make what is still unread look judged, were it interrupted.
            sent = outbox.send(project, repository, tried) if project.ready else []
            if later and not sent:
                break
            _mirror(project, repository, progress)
            if sent:
                hot_queries.delete_outgoing(sent)


def catch_up_if_behind(project: Project) -> None:
    with project.open() as repository:
        behind = repository.last_receipt() != project.cursor
    if behind:
        catch_up(project)


def await_turn(project: Project) -> None:
    with _turn(project):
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
    with transaction.atomic():
        name = keyed.values_list("artifact", flat=True).first() or outbox.add(project, artifact, files=files).hash
        keyed.update(artifact=name)
    unsent = Outgoing.objects.filter(project=project, hash=name)
    try:
        catch_up(project)
    except Busy as error:
        log.warning("%s", error)
    refusal = unsent.values_list("fault", flat=True).first()
    if refusal:
        unsent.delete()
        keyed.update(artifact="")
        raise OcxError(refusal)
    if refusal is not None:
        why = "The server's disk is full" if disks.full() else "Fossil is busy"
        raise Busy(f"{why}. OCX has kept this, and will write it when it can: do not send it again.")
    return name


def rebuild(project: Project, progress: Progress = _quietly) -> None:
    """One transaction, so that no one sees half a mirror and an interruption loses nothing."""
    if Outgoing.objects.filter(project=project).exists():
        catch_up(project)
    with _turn(project), project.open() as repository, transaction.atomic():
        _forget(project)
        _mirror(project, repository, progress)
    catch_up(project)


@contextmanager
def at_rest(project: Project) -> Iterator[None]:
    """Nothing is pushed or mirrored inside."""
    catch_up(project)
    with _turn(project):
        yield


@contextmanager
def _turn(project: Project) -> Iterator[None]:
    if not _turns[project.name].acquire(timeout=_TURN_SECONDS):
        raise Busy(f"Writes to {project.name} are held up.")
    try:
        with paths.Lock(paths.inside("locks") / f"{project.name}.project"):
            yield
    finally:
        _turns[project.name].release()


def _mirror(project: Project, repository: Repository, progress: Progress) -> None:
    if project.cursor and repository.fingerprint(project.cursor) != project.fingerprint:
        log.warning("%s was replaced or restored. Its mirror is being rebuilt.", repository.path)
        _forget(project)
    threads: set[str] = set()
    with nullcontext() if project.ready else bulk.larger_cache():
        copied = copier.copy(project, repository, progress, threads.update)
        if not project.ready:
            _look_back(project, repository)
        read = reader.read(project, repository, progress)
    shunned = shuns.apply(project, repository)
    chat.copy(project, repository)
    if copied or read or shunned or not project.ready:
        with transaction.atomic():
            if not project.ready:
                project.ready, project.horizon = True, 0
                project.save(update_fields=["ready", "horizon"])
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


def _forget(project: Project) -> None:
    # Plain SQL: the ORM would load every row to follow its foreign keys.
    with transaction.atomic(), connection.cursor() as cursor:
        for model in apps.get_models():
            if issubclass(model, Mirrored):
                table = connection.ops.quote_name(model._meta.db_table)
                cursor.execute(f"DELETE FROM {table} WHERE project_id = %s", [project.name])
        Project(name=project.name).save()
    project.refresh_from_db()
