"""The second step of a sync: search new artifacts in the order of receipt, and tell the apps."""

import logging
import sqlite3
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import OperationalError, transaction
from django.db.models import QuerySet

from ocxweb.fossil import checkins
from ocxweb.fossil.repository import Repository
from ocxweb.protocol import finder, writing
from ocxweb.protocol.planning import Sender
from ocxweb.protocol.words import BLOCK_BYTES, POST_BYTES, POSTED_REQUESTS, REFUSALS_PER_HOUR, SERVER, Role

from . import authority, outbox, pages, signals
from .conversation import Place
from .copying import Progress
from .models import Artifact, Checkin, Finding, Post, Project, TicketChange, WikiVersion

GIT_COMMIT = "git-commit"
"""The tag that holds an imported check-in's id in git. Such a check-in is history, and starts nothing."""

_BATCH = 100
_BATCH_SECONDS = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arrival:
    project: Project
    artifact: Artifact
    place: Place
    found: finder.Message | finder.NearMiss

    @property
    def sender(self) -> Sender:
        return Sender(self.artifact.sender, Role(self.artifact.role))

    @property
    def is_history(self) -> bool:
        """It came before the repository was attached."""
        return self.artifact.receipt.number <= self.project.attached_at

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
        """Replies in plain words, once: a rebuild does not reply again."""
        if not authority.judged_before(self.project, self.artifact):
            text = writing.explanation(self.artifact.hash, cause)
            outbox.add(self.project, self.place.reply(self.artifact.hash, SERVER, text))


def add_finding(artifact: Artifact, kind: str, note: str) -> None:
    Finding.objects.create(
        project_id=artifact.project_id, artifact=artifact.hash, sender=artifact.sender, kind=kind, note=note
    )


def read(project: Project, repository: Repository, progress: Progress) -> bool:
    """Whether there was anything to read."""
    unread = Artifact.objects.filter(project=project, unread=True).select_related("receipt").order_by("turn")
    done, total = 0, 0 if project.ready else unread.count()
    while batch := list(unread[:_BATCH]):
        whole = len(batch) == _BATCH
        with transaction.atomic():
            deadline = time.monotonic() + _BATCH_SECONDS
            while batch and time.monotonic() < deadline:
                _read_safely(project, repository, batch.pop(0))
                done += 1
        progress("Reading messages", done, max(done, total))
        if batch:
            time.sleep(0.05)  # SQLite's lock is not fair, and the nodes need it to keep their leases
        elif not whole:
            break
    return bool(done)


def _read_safely(project: Project, repository: Repository, artifact: Artifact) -> None:
    try:
        with transaction.atomic():
            {"wiki": _read_page, "checkin": _read_checkin}.get(artifact.kind, _read_post)(project, repository, artifact)
    except (OperationalError, sqlite3.OperationalError):
        raise  # a full disk or a lock is not this artifact's fault: it will be read again
    except Exception as error:
        log.exception("Cannot read artifact %s", artifact.hash)
        add_finding(artifact, "unreadable", f"A bug in OCX kept it from being read ({type(error).__name__}).")
    Artifact.objects.filter(pk=artifact.pk).update(unread=False, role=artifact.role)


def _read_page(project: Project, repository: Repository, artifact: Artifact) -> None:
    version = WikiVersion.objects.get(pk=artifact.pk)
    for_operators = pages.is_for_operators(project, version.key, version.text)
    if authority.is_copy(artifact):
        add_finding(artifact, "not_in_force", f"This version of {version.name} is a checked-in file or a copy.")
    elif authority.judge_page(project, repository, artifact, version.key, for_operators=for_operators):
        version.trusted = True
        version.save(update_fields=["trusted"])
        pages.announce(project, version.key)
    else:
        admin = "an admin" + " of the home project" * for_operators
        add_finding(artifact, "not_in_force", f"This version of {version.name} was not written by {admin}.")


def _read_checkin(project: Project, repository: Repository, artifact: Artifact) -> None:
    if not authority.is_copy(artifact):
        authority.shield_messages(project, repository, artifact)
        if GIT_COMMIT not in checkins.tags(repository, artifact.hash):
            signals.checked_in.send(project, checkin=Checkin.objects.get(pk=artifact.pk))


def _read_post(project: Project, repository: Repository, artifact: Artifact) -> None:
    row = (Post if artifact.kind == "post" else TicketChange).objects.get(pk=artifact.pk)
    # A report repeats its request's command, pretty-printed, and may outgrow the limit on a block.
    found = finder.find(row.text, block_bytes=POST_BYTES if artifact.own else BLOCK_BYTES)
    mention = None if found else finder.mention(row.text)
    if not (found or mention) or authority.is_copy(artifact):
        return
    replaced = replaced_text(row)
    if mention and replaced is None:
        authority.judge_message(project, repository, artifact)
        signals.mentioned.send(project, artifact=artifact, place=Place.of(row), mention=mention)
        return
    if found is None:
        return
    if replaced is not None:
        if isinstance(found, finder.NearMiss) or not _is_request(found) or _is_request(finder.find(replaced)):
            return
        found = finder.NearMiss("an edit added the request", found.lines[0] + 1)
    authority.judge_message(project, repository, artifact)
    signals.arrived.send(project, arrival=Arrival(project, artifact, Place.of(row), found))


def _is_request(found: finder.Message | finder.NearMiss | None) -> bool:
    return isinstance(found, finder.Message) and found.kind in POSTED_REQUESTS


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
