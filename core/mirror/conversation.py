"""A forum thread and a ticket, seen as one kind of topic on which people and OCX post."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet

from ocxlib.fossil import artifacts, checkins
from ocxlib.protocol.constants import SERVER

from . import hot_queries, outbox, transactions
from .models import TITLE_START, Artifact, Outgoing, Post, Project, TicketChange, posts_of


@dataclass(frozen=True)
class Entry:
    id: str
    """The hash of the first version."""
    sender: str
    at: datetime
    text: str
    own: bool
    editor: str = ""
    """Who sent the text, if it is an edit. Any forum writer can edit any post."""


@dataclass(frozen=True)
class Topic:
    id: str
    on_ticket: bool

    @classmethod
    def of(cls, row: Post | TicketChange) -> "Topic":
        return cls(row.thread, False) if isinstance(row, Post) else cls(row.ticket, True)

    @property
    def right(self) -> str:
        """The capability that reads it."""
        return "r" if self.on_ticket else "2"

    def path(self, post: str) -> str:
        """Where Fossil shows one of its posts."""
        return f"/tktview/{self.id}" if self.on_ticket else f"/forumpost/{post}"

    def reply(self, to: str, user: str, text: str) -> artifacts.Artifact:
        date = artifacts.next_date()
        if self.on_ticket:
            fields = {"icomment": text, "login": user, "mimetype": artifacts.MARKDOWN}
            return artifacts.TicketChange(date=date, user=user, ticket=self.id, fields=fields)
        return artifacts.ForumPost(date=date, user=user, root=self.id, parent=to, text=text)

    def is_closed(self, project: Project, post: str) -> bool:
        """Fossil closes a post together with everything under it."""
        parents = Post.objects.filter(project=project, thread=self.id).values_list(
            "artifact__hash", "parent", "previous"
        )
        above = {name: previous or parent for name, parent, previous in parents}
        line = {self.id}
        while post and post not in line:
            line.add(post)
            post = above.get(post, "")
        with project.open() as repository:
            return not self.on_ticket and any("closed" in checkins.tags(repository, name) for name in line)

    def title(self, project: Project) -> str:
        return next(iter(hot_queries.title(project, self.id, self.on_ticket)), "")

    def rows(self, project: Project) -> QuerySet[Post] | QuerySet[TicketChange]:
        return posts_of(project, self.id, self.on_ticket)

    def last_entries(self, project: Project, most: int) -> tuple[list[Entry], int]:
        """Oldest first, as last edited and without the deleted ones, and how many posts came before them."""
        rows = hot_queries.last_posts(most)(project, self.id, self.on_ticket)
        earlier = self.rows(project).count() - most if len(rows) == most else 0
        return _entries(rows[::-1], self.last_edits(project)), earlier

    def entry_keys(self, project: Project, edits: dict[str, Post]) -> list[int]:
        """Of every entry, oldest first. No text is loaded, so a long thread can be shown in parts."""
        rows = self.rows(project)
        empty = set(rows.filter(text="").values_list("pk", flat=True))
        keys = rows.order_by("artifact__position").values_list("pk", "artifact__hash")
        return [key for key, name in keys if (edits[name].text if name in edits else key not in empty)]

    def entries_at(self, project: Project, keys: list[int], edits: dict[str, Post]) -> list[Entry]:
        rows = self.rows(project).filter(pk__in=keys).select_related("artifact__receipt")
        return _entries(rows.order_by("artifact__position"), edits)

    def last_edits(self, project: Project) -> dict[str, Post]:
        """By the hash of each edited post's first version."""
        first_version: dict[str, str] = {}
        last = {}
        for edit in [] if self.on_ticket else hot_queries.edits(project, self.id):
            first_version[edit.artifact.hash] = first_version.get(edit.previous, edit.previous)
            last[first_version[edit.artifact.hash]] = edit
        return last


def _entries(rows: Iterable[Post | TicketChange], edits: dict[str, Post]) -> list[Entry]:
    entries = []
    for row in rows:
        first: Artifact = row.artifact
        edit = edits.get(first.hash)
        text, editor = (edit.text, edit.artifact.sender) if edit else (row.text, "")
        if text:
            entries.append(Entry(first.hash, first.sender, first.receipt.at, text, first.own and not edit, editor))
    return entries


def own_thread(project: Project, title: str, text: str) -> str:
    """The root of OCX's thread of this title. It is queued, if there is none yet."""
    with transactions.of(project):
        key = f"thread/{hashlib.sha256(title.encode()).hexdigest()}"
        roots = Post.objects.alias(start=TITLE_START).filter(
            project=project, start=title[:100], parent="", previous="", artifact__own=True, artifact__sender=SERVER
        )
        alike = roots.order_by("artifact__position").values_list("thread", "title")
        found = next((root for root, whole in alike if whole == title), None)
        found = found or Outgoing.objects.filter(project=project, key=key).values_list("hash", flat=True).first()
        post = artifacts.ForumPost(date=artifacts.next_date(), user=SERVER, title=title, text=text)
        return found or outbox.add(project, post, key=key).hash
