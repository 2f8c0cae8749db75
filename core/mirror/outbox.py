"""The one writer. An artifact's bytes are stored before they are pushed, so a crash writes nothing twice."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar

from ocxlib import paths, site
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import artifacts, cards, users
from ocxlib.fossil.push import prestart, push
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import AGENT_PREFIX, NODE_PREFIX, SERVER

from . import bulk, hot_queries, transactions, write_lock
from .models import Artifact, Outgoing, Project, WriteKey

_PUSH_ROWS = 500
_PUSH_BYTES = 64 << 20
_added = ContextVar("added", default=0)

log = logging.getLogger(__name__)


def add(project: Project, artifact: artifacts.Artifact, *, key: str = "", files: Iterable[bytes] = ()) -> Outgoing:
    """Queues the artifact in its user's name, after the files that it names. The caller checks the rights."""

    def row(content: bytes, key: str) -> Outgoing:
        return Outgoing(project=project, sender=artifact.user, hash=cards.name_of(content), content=content, key=key)

    rows = [*(row(file, key and f"{key}/file") for file in files), row(artifact.encode(), key)]
    with transactions.of(project, savepoint=False):
        bulk.insert(rows)
    _added.set(_added.get() + 1)
    return rows[-1]


def discard(project: Project, key: str) -> None:
    """With its files. The caller has the project's turn, and knows that Fossil lacks it."""
    Outgoing.objects.filter(project=project, key__in=(key, f"{key}/file")).delete()


def expect(project: str) -> None:
    """Call it when something is about to be queued and sent."""
    with suppress(OcxError, OSError):  # the write itself will say what is wrong
        prestart(site.load().project(project).path, paths.inside("fossil"))


def holds(project: Project, key: str) -> bool:
    return bool(hot_queries.outgoing_with_key(project, key))


def wrote(artifact: Artifact) -> bool:
    """Whether OCX itself wrote an artifact that is being read now. Later, and in a rebuild, no one can tell."""
    return Outgoing.objects.filter(project=artifact.project_id, hash=artifact.hash, sender=artifact.sender).exists()


def remember_through_rebuild(names: Iterable[str]) -> None:
    """That OCX wrote these. The rows of the mirror that say so are about to be deleted."""
    WriteKey.objects.bulk_create([WriteKey(digest=name, artifact=name) for name in names], ignore_conflicts=True)


def wrote_before_rebuild(artifact: Artifact) -> bool:
    return WriteKey.objects.filter(digest=artifact.hash, artifact=artifact.hash).exists()


def added_here() -> int:
    """How many artifacts this thread has queued so far."""
    return _added.get()


def arrived(project: Project, repository: Repository) -> list[int]:
    """The rows that Fossil has already."""
    return _stored(repository, hot_queries.outgoing(project))


def _stored(repository: Repository, rows: list[tuple[int, str, str, int]]) -> list[int]:
    """A push would release what is held, so that does not count."""
    names = {blob.hash for blob in repository.blobs([row[1] for row in rows]) if not blob.held} if rows else set()
    return [pk for pk, name, *_ in rows if name in names]


def send(project: Project, repository: Repository, tried: set[int]) -> list[int]:
    """Makes one push for each sender, and returns the rows that Fossil now has. Skips and adds to `tried`."""
    rows = [row for row in hot_queries.outgoing(project) if row[0] not in tried]
    tried.update(sent := _stored(repository, rows))
    waiting = [row for row in rows if row[0] not in tried]
    if (waiting or project.held_up) and not write_lock.check(project, repository):
        return sent
    batches: dict[str, list[int]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)
    for pk, _, sender, size in waiting:
        if len(batches[sender]) < _PUSH_ROWS and sizes[sender] < _PUSH_BYTES:
            batches[sender].append(pk)
            sizes[sender] += size
            tried.add(pk)
    for sender, batch in batches.items():
        try:
            _check_own(repository, sender)
            contents = [bytes(content) for content in hot_queries.outgoing_contents(batch)]
            push(repository, sender, contents, paths.inside("fossil"))
        except Busy as error:
            log.warning("%s The write is kept, and will be sent again.", error)
            break
        except OcxError as error:
            if Outgoing.objects.filter(pk__in=batch).exclude(fault=str(error)).update(fault=str(error)):
                log.error("Cannot write to %s as %s: %s", project.name, sender, error)
        else:
            sent += batch
    return sent


def _check_own(repository: Repository, sender: str) -> None:
    """A report under an unmarked login would not count, and would be written again without end."""
    if sender == SERVER or sender.startswith((NODE_PREFIX, AGENT_PREFIX)):
        user = users.find(repository, sender)
        if not user or not user.own:
            raise OcxError(f"OCX's own user {sender} is gone from {repository.path.name}. Start `ocx up` again.")
