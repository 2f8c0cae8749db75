"""The resources that mirror Fossil."""

from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from pydantic import AliasPath, Field

from core.accounts.people import Actor
from core.api.resources import Resource, an_id, one_of, period, text
from ocxlib.tools.toolkit import Record

from . import contents, lookup, models


def _at(*path: str) -> Any:
    return Field(validation_alias=AliasPath(*path))


class _Content(Record):
    id: str = _at("artifact", "hash")
    sender: str = _at("artifact", "sender")
    at: datetime = _at("artifact", "receipt", "at")


class _Contents(Resource):
    def rows(self, actor: Actor) -> QuerySet[Any]:
        return super().rows(actor).select_related("artifact__receipt")


_SENT = {"sender": text("artifact__sender"), **period("artifact__receipt__at")}


class ReceiptRecord(Record):
    number: int
    sender: str
    at: datetime
    address: str


class Receipts(Resource):
    """Fossil's record of who sent what. Only admins may read it."""

    queryset, record, right, key = models.Receipt.objects.all(), ReceiptRecord, "a", "number"
    filters = {"sender": text("sender"), **period("at")}


class ArtifactRecord(Record):
    id: str = _at("hash")
    kind: str
    sender: str
    at: datetime = _at("receipt", "at")
    claimed_user: str
    claimed_date: datetime


class Artifacts(Resource):
    """Structural artifacts of every kind that you may read."""

    queryset, record, key = models.Artifact.objects.all(), ArtifactRecord, "hash"
    filters = {"kind": one_of("kind", contents.KINDS.values()), "sender": text("sender"), **period("receipt__at")}

    def rows(self, actor: Actor) -> QuerySet[Any]:
        return lookup.readable_artifacts(actor.project, actor.capabilities, actor.login)


class ThreadRecord(Record):
    id: str = _at("root")
    title: str


class Threads(Resource):
    """Forum threads."""

    queryset, record, right, key = models.Thread.objects.all(), ThreadRecord, "2", "root"
    filters = {"title": text("title", "icontains")}


class PostRecord(_Content):
    thread: str
    parent: str
    previous: str
    title: str
    mimetype: str
    text: str


class Posts(_Contents):
    """Forum posts. An edit is a post of its own, which names the `previous` version."""

    queryset, record, right = models.Post.objects.all(), PostRecord, "2"
    filters = {"thread": an_id("thread"), "text": text("text", "icontains"), **_SENT}


class TicketRecord(Record):
    id: str = _at("uuid")
    title: str
    fields: dict[str, str]


class Tickets(Resource):
    """Tickets, as their changes add up."""

    queryset, record, right, key = models.Ticket.objects.all(), TicketRecord, "r", "uuid"
    filters = {"title": text("title", "icontains"), "status": text("fields__status"), "type": text("fields__type")}


class TicketChangeRecord(_Content):
    ticket: str
    fields: dict[str, str]
    mimetype: str
    text: str


class TicketChanges(_Contents):
    """Changes to tickets, with their comments."""

    queryset, record, right = models.TicketChange.objects.all(), TicketChangeRecord, "r"
    filters = {"ticket": an_id("ticket"), "text": text("text", "icontains"), **_SENT}


class WikiVersionRecord(_Content):
    name: str
    previous: str
    mimetype: str
    text: str
    trusted: bool


class WikiVersions(_Contents):
    """Versions of wiki pages."""

    queryset, record, right = models.WikiVersion.objects.all(), WikiVersionRecord, "j"
    filters = {"name": text("name"), **_SENT}


class CheckinRecord(_Content):
    comment: str
    parents: list[str]
    branch: str
    tags: list[str]


class Checkins(_Contents):
    """Check-ins, with their branches and tags."""

    queryset, record, right = models.Checkin.objects.all(), CheckinRecord, "o"
    filters = {"branch": text("branch"), "comment": text("comment", "icontains"), **_SENT}

    def one(self, actor: Actor, typed: str) -> Any:
        return super().one(actor, lookup.checkin_in(actor.project, typed) or typed)


class TagRecord(_Content):
    target: str
    sign: str
    name: str
    value: str


class Tags(_Contents):
    """The cards of control artifacts. Those of one artifact share its id, so they are only listed."""

    queryset, record, right = models.Tag.objects.all(), TagRecord, "o"
    filters = {"target": an_id("target"), "name": text("name"), **_SENT}
    checkin_filter = "target"


class TechnoteRecord(_Content):
    technote: str = _at("uuid")
    previous: str
    shown_at: datetime
    comment: str
    mimetype: str
    text: str


class Technotes(_Contents):
    """Versions of technotes."""

    queryset, record, right = models.Technote.objects.all(), TechnoteRecord, "j"
    filters = {"technote": an_id("uuid"), **_SENT}


class AttachmentRecord(_Content):
    target: str
    filename: str
    content: str
    comment: str


class Attachments(Resource):
    """Attachments to the tickets, pages and technotes that you may read."""

    queryset, record = models.Attachment.objects.all(), AttachmentRecord
    filters = {"target": text("target"), "filename": text("filename"), **_SENT}

    def rows(self, actor: Actor) -> QuerySet[Any]:
        return lookup.readable_attachments(actor.project, actor.capabilities).select_related("artifact__receipt")


class ChatMessageRecord(Record):
    number: int
    sender: str
    at: datetime
    text: str
    filename: str


class ChatMessages(Resource):
    """Chat messages, until Fossil lets them expire."""

    queryset, record, right, key = models.ChatMessage.objects.all(), ChatMessageRecord, "C", "number"
    filters = {"sender": text("sender"), "text": text("text", "icontains"), **period("at")}


RESOURCES: dict[str, type[Resource]] = {
    "receipts": Receipts,
    "artifacts": Artifacts,
    "threads": Threads,
    "posts": Posts,
    "tickets": Tickets,
    "ticket-changes": TicketChanges,
    "wiki-versions": WikiVersions,
    "checkins": Checkins,
    "tags": Tags,
    "technotes": Technotes,
    "attachments": Attachments,
    "chat-messages": ChatMessages,
}
