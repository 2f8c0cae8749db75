"""The second step of a sync: search new artifacts in the order of receipt, and tell the apps."""

import errno
import logging
import sqlite3
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import OperationalError, transaction
from django.db.models import Q, QuerySet

from ocxlib.errors import Busy, Corrupt
from ocxlib.fossil import checkins, git_ids
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import message_finder, post_text
from ocxlib.protocol.constants import BLOCK_BYTES, POST_BYTES, POSTED_REQUESTS, REFUSALS_PER_HOUR, SERVER, Role
from ocxlib.protocol.planner import Sender

from . import authority, heartbeat, hot_queries, outbox, pages, transactions
from .batch import Batch, batched
from .conversation import Topic
from .copier import Progress
from .handlers import handlers
from .models import Artifact, Checkin, Finding, Post, Project, Tag, TicketChange, WikiVersion

_BATCH = 100
_BATCH_SECONDS = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arrival:
    project: Project
    artifact: Artifact
    topic: Topic
    found: message_finder.Message | message_finder.NearMiss
    batch: Batch

    @property
    def sender(self) -> Sender:
        return Sender(self.artifact.sender, Role(self.artifact.role))

    @property
    def is_history(self) -> bool:
        """It came before the repository was attached."""
        return self.artifact.receipt.number <= self.project.attached_at

    def as_request(self) -> dict[str, Any]:
        """The fields that every kind of request's row has."""
        artifact, topic = self.artifact, self.topic
        where = {"project": self.project, "thread": topic.id, "on_ticket": topic.on_ticket}
        asked = {"asker": artifact.sender, "asked_at": artifact.heard_at}
        return where | asked | {"hash": artifact.hash, "position": artifact.position}

    def forgery(self) -> str:
        """If the artifact names another author than its receipt, records that and returns it in words."""
        artifact = self.artifact
        if artifact.claimed_user == artifact.sender or not artifact.sender:
            return ""
        note = f"The artifact names {artifact.claimed_user[:100]} as its author, but {artifact.sender} sent it."
        add_finding(artifact, "forgery", note)
        return note

    def floods(self, denied: QuerySet[Any]) -> bool:
        """Whether a sender who may not ask has had enough answers. `denied` are such senders' earlier requests."""
        since = self.artifact.heard_at - timedelta(hours=1)
        lately = denied.filter(project=self.project, asker=self.artifact.sender, asked_at__gt=since)
        if lately.count() < REFUSALS_PER_HOUR:
            return False
        add_finding(self.artifact, "flood", "The sender may not ask, and was refused ten times in the hour before.")
        return True

    def explain(self, cause: str) -> None:
        explain(self.project, self.artifact, self.topic, cause)


def explain(project: Project, artifact: Artifact, topic: Topic, cause: str) -> None:
    """Replies in plain words why a post starts nothing. A rebuild does not reply again."""
    if not authority.judged_before(project, artifact):
        outbox.add(project, topic.reply(artifact.hash, SERVER, post_text.explanation(artifact.hash, cause)))


def add_finding(artifact: Artifact, kind: str, note: str) -> None:
    Finding.objects.create(
        project_id=artifact.project_id, artifact=artifact.hash, sender=artifact.sender, kind=kind, note=note
    )


def read(project: Project, repository: Repository, progress: Progress) -> bool:
    """Whether there was anything to read."""
    done, total = 0, 0 if project.ready else Artifact.objects.filter(project=project, unread=True).count()
    most = _BATCH if project.ready or heartbeat.alive() else hot_queries.MOST_UNREAD  # others may wait to write
    while due := hot_queries.unread(project)[:most]:
        with transactions.of(project, mirroring=True):
            count = _read_safely(project, repository, due)
        done += count
        progress("Reading messages", done, max(done, total))
        if count < len(due):
            time.sleep(0.05)  # SQLite's lock is not fair, and the nodes need it to keep their leases
        elif count < most:
            break
    return bool(done)


def _read_safely(project: Project, repository: Repository, due: list[int]) -> int:
    """Returns how many of them it got through."""
    try:
        with transaction.atomic(), batched() as batch:
            return _read_together(project, repository, due, batch)
    except (OperationalError, sqlite3.OperationalError, Busy, Corrupt):
        raise  # a full disk, a lock or damage is not caused by an artifact: they will be read again
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO):
            raise  # nor is this
        if len(due) > 1:  # halving finds the one that fails
            return _read_safely(project, repository, due[: len(due) // 2])
        artifact = Artifact.objects.get(pk=due[0])
        log.exception("Cannot read artifact %s", artifact.hash)
        add_finding(artifact, "unreadable", f"A bug in OCX kept it from being read ({type(error).__name__}).")
        Artifact.objects.filter(pk=artifact.pk).update(unread=False)
        return 1


def _read_together(project: Project, repository: Repository, due: list[int], batch: Batch) -> int:
    deadline, count = time.monotonic() + _BATCH_SECONDS, 0
    artifacts = hot_queries.with_texts(due)
    repeated = authority.repeated(artifacts)
    for artifact in artifacts:
        is_copy = authority.is_copy(artifact, repeated)
        if artifact.in_broken_push:
            _skip_broken_push(project, artifact)
        elif artifact.kind == "wiki":
            _read_page(project, repository, artifact, is_copy, batch)
        elif not is_copy and artifact.kind == "checkin":
            _read_checkin(project, repository, artifact)
        elif not is_copy and artifact.kind == "control":
            _read_tags(project, artifact)
        elif not is_copy:
            _read_post(project, repository, artifact, batch)
        artifact.unread = False
        batch.save(artifact, "unread", "role")
        count += 1
        if time.monotonic() > deadline:
            break
    return count


def _skip_broken_push(project: Project, artifact: Artifact) -> None:
    """It can never be told from a checked-in file, so it never counts. Its sender is told, if it would have."""
    authority.record_broken_push(project, artifact)
    cause = "it came in a push that broke off, and may be a file of a check-in that has not arrived"
    add_finding(artifact, "broken_push", f"It counts as no message or page, because {cause}.")
    if artifact.kind != "wiki":
        row = artifact.post if artifact.kind == "post" else artifact.ticketchange
        if _is_request(message_finder.find(row.text)) or message_finder.mention(row.text):
            explain(project, artifact, Topic.of(row), cause)


def _read_page(project: Project, repository: Repository, artifact: Artifact, is_copy: bool, batch: Batch) -> None:
    version = WikiVersion.objects.get(pk=artifact.pk)
    for_operators = pages.is_for_operators(project, version.key, version.text)
    if is_copy:
        add_finding(artifact, "not_in_force", f"This version of {version.name} is a checked-in file or a copy.")
    elif authority.judge_page(project, repository, artifact, version.key, batch, for_operators):
        version.trusted = True
        version.save(update_fields=["trusted"])
        pages.announce(project, version.key)
    elif not pages.is_description(project, version):
        admin = "an admin" + " of the home project" * for_operators
        add_finding(artifact, "not_in_force", f"This version of {version.name} was not written by {admin}.")


def _read_checkin(project: Project, repository: Repository, artifact: Artifact) -> None:
    authority.shield_messages(project, repository, artifact)
    if git_ids.IMPORTED not in checkins.tags(repository, artifact.hash):
        handlers().checked_in(project, Checkin.objects.get(pk=artifact.pk))


def _read_tags(project: Project, artifact: Artifact) -> None:
    added = Tag.objects.filter(artifact=artifact, sign="+").order_by("pk")
    # An import is history, but for what it marks as new.
    by_people = Q(name__startswith="sym-") & ~Q(value__in=(checkins.AS_TAG, checkins.AS_BRANCH))
    rows = Checkin.objects.filter(artifact__project=project)
    for target in added.filter(name=git_ids.NEW_TIP).values_list("target", flat=True):
        if checkin := rows.filter(artifact__hash=target).first():
            handlers().checked_in(project, checkin)
    for target in dict.fromkeys(added.filter(by_people | Q(name=git_ids.NEW_TAG)).values_list("target", flat=True)):
        if checkin := rows.filter(artifact__hash=target).first():
            handlers().tagged(project, checkin, artifact)


def _read_post(project: Project, repository: Repository, artifact: Artifact, batch: Batch) -> None:
    row = artifact.post if artifact.kind == "post" else artifact.ticketchange
    if is_edit := isinstance(row, Post) and bool(row.previous):
        authority.judge_message(project, repository, artifact, batch)
        handlers().edited(project, artifact, artifact.post)
    # A report repeats its request's command, pretty-printed, and may outgrow the limit on a block.
    found = message_finder.find(row.text, block_bytes=POST_BYTES if artifact.own else BLOCK_BYTES)
    mention = None if found else message_finder.mention(row.text)
    if not (found or mention or artifact.own) and isinstance(row, Post) and row.parent and not row.previous:
        mention = handlers().addressed_by(project, row)
    if not (found or mention):
        return
    replaced = replaced_text(row)
    if mention and replaced is None:
        authority.judge_message(project, repository, artifact, batch)
        handlers().mentioned(project, artifact, Topic.of(row), mention)
        return
    if found is None:
        return
    if replaced is not None:
        if (
            isinstance(found, message_finder.NearMiss)
            or not _is_request(found)
            or _is_request(message_finder.find(replaced))
        ):
            return
        found = message_finder.NearMiss("an edit added the request", found.lines[0] + 1)
    if not is_edit:
        authority.judge_message(project, repository, artifact, batch)
    handlers().arrived(Arrival(project, artifact, Topic.of(row), found, batch))


def _is_request(found: message_finder.Message | message_finder.NearMiss | None) -> bool:
    return isinstance(found, message_finder.Message) and found.kind in POSTED_REQUESTS


def replaced_text(row: Post | TicketChange) -> str | None:
    """The text that an edit replaces, or None if this is no edit."""
    if isinstance(row, Post):
        if not row.previous:
            return None
        before = Post.objects.filter(artifact__project=row.project_id, artifact__hash=row.previous)
        return before.values_list("text", flat=True).first() or ""
    if row.fields.get("comment") != row.text:
        return None
    described = TicketChange.objects.filter(
        project=row.project_id,
        ticket=row.ticket,
        fields__has_key="comment",
        artifact__position__lt=row.artifact.position,
    )
    last = described.order_by("-artifact__position").first()
    return last.fields["comment"] if last else None
