"""The mirror's queries that every run makes, and those that are repeated at rest. All others use the ORM as it is."""

from collections.abc import Callable
from datetime import datetime
from functools import cache

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Length

from core.compiled_queries import change, rows

from .models import (
    Artifact,
    Deferred,
    Heartbeat,
    Outgoing,
    Post,
    Project,
    Receipt,
    Thread,
    Ticket,
    TicketChange,
    Verdict,
    posts_of,
)

MOST_UNREAD = 500
PROGRESS = [field.attname for field in Project._meta.concrete_fields]


@rows
def progress(project: Project) -> QuerySet[Project, tuple[object, ...]]:
    return Project.objects.filter(name=project).values_list(*PROGRESS)


@rows
def project(name: str) -> QuerySet[Project]:
    return Project.objects.filter(name=name)


@rows
def lock(project: str, skip_locked: bool) -> QuerySet[Project, tuple[bool, int]]:
    found = Project.objects.filter(name=project).select_for_update(no_key=True, skip_locked=skip_locked)
    return found.values_list("ready", "generation")


@rows
def unfinished_projects() -> QuerySet[Project, str]:
    rest = Deferred.objects.filter(settling=True), Outgoing.objects.all()
    has_any = (Exists(each.filter(project=OuterRef("name"))) for each in rest)
    return Project.objects.filter(Q(*has_any, held_up=True, _connector=Q.OR)).values_list("name", flat=True)


@rows
def deferred(project: Project) -> QuerySet[Deferred, tuple[str, bool]]:
    return Deferred.objects.filter(project=project).values_list("hash", "settling")


@rows
def mirrored_hashes(project: Project, among: list[str]) -> QuerySet[Artifact, str]:
    return Artifact.objects.filter(project=project, hash__in=among).values_list("hash", flat=True)


@rows
def receipts(project: Project, numbers: list[int]) -> QuerySet[Receipt]:
    return Receipt.objects.filter(project=project, number__in=numbers)


@rows
def unread(project: Project) -> QuerySet[Artifact, int]:
    waiting = Artifact.objects.filter(project=project, unread=True)
    return waiting.order_by("turn").values_list("pk", flat=True)[:MOST_UNREAD]


@rows
def with_texts(pks: list[int]) -> QuerySet[Artifact]:
    return Artifact.objects.filter(pk__in=pks).select_related("receipt", "post", "ticketchange").order_by("turn")


@rows
def with_digests(digests: list[str]) -> QuerySet[Artifact, tuple[str, str, int]]:
    return Artifact.objects.filter(digest__in=digests).order_by("-position").values_list("project", "digest", "pk")


@rows
def verdicts(project: Project, uid: int) -> QuerySet[Verdict]:
    return Verdict.objects.filter(project=project, uid=uid).order_by("-turn")


@rows
def root_titles(project: Project, roots: list[str]) -> QuerySet[Post, tuple[str, str]]:
    versions = Post.objects.filter(project=project, thread__in=roots, parent="")
    return versions.order_by("artifact__position").values_list("thread", "title")


@change
def delete_threads(project: Project, roots: list[str]) -> None:
    Thread.objects.filter(project=project, root__in=roots).delete()


@rows
def title(project: Project, topic: str, on_ticket: bool) -> QuerySet[Ticket | Thread, str]:
    found = Ticket.objects.filter(uuid=topic) if on_ticket else Thread.objects.filter(root=topic)
    return found.filter(project=project).values_list("title", flat=True)


@cache
def last_posts(most: int) -> Callable[[Project, str, bool], list[Post | TicketChange]]:
    @rows
    def last(project: Project, topic: str, on_ticket: bool) -> QuerySet[Post | TicketChange]:
        posts = posts_of(project, topic, on_ticket)
        # The keys first, or every text of a long thread would be sorted.
        keys = posts.order_by("-artifact__position").values_list("pk", flat=True)[:most]
        shown = posts.model.objects.filter(pk__in=keys).select_related("artifact__receipt")
        return shown.order_by("-artifact__position")

    return last


@rows
def edits(project: Project, thread: str) -> QuerySet[Post]:
    found = Post.objects.filter(project=project, thread=thread).exclude(previous="")
    return found.select_related("artifact").order_by("artifact__position")


@rows
def outgoing(project: Project) -> QuerySet[Outgoing, tuple[int, str, str, int]]:
    waiting = Outgoing.objects.filter(project=project).order_by("pk")
    return waiting.values_list("pk", "hash", "sender", Length("content"))


@rows
def outgoing_with_key(project: Project, key: str) -> QuerySet[Outgoing, int]:
    return Outgoing.objects.filter(key=key, project=project).values_list("pk", flat=True)[:1]


@rows
def outgoing_contents(pks: list[int]) -> QuerySet[Outgoing, bytes | memoryview]:
    return Outgoing.objects.filter(pk__in=pks).order_by("pk").values_list("content", flat=True)


@change
def delete_outgoing(pks: list[int]) -> None:
    Outgoing.objects.filter(pk__in=pks).delete()


@change
def beat(service: str, unbroken_since: datetime, now: datetime) -> None:
    Heartbeat.objects.filter(part=service, at__gte=unbroken_since).update(at=now)


@rows
def beating_since(at: datetime) -> QuerySet[Heartbeat, str]:
    return Heartbeat.objects.filter(at__gte=at).values_list("part", flat=True)
