"""The queries that every run makes on its way from `waiting` to `ended`. All others use the ORM as it is."""

from datetime import datetime
from typing import Any

from django.db.models import Count, Q, QuerySet

from core.compiled_queries import change, rows
from core.mirror.models import Artifact, Checkin, Project
from ocxlib.protocol.constants import State
from ocxlib.protocol.planner import ActivePattern
from patterns.models import Pattern

from .models import BRANCH_START, Lease, Run, Trial, Turn

QUEUE_ROWS = 32


@rows
def _run(key: str) -> QuerySet[Run]:
    return Run.objects.filter(pk=key).select_related("project", "lease")


def run(key: str) -> Run | None:
    return next(iter(_run(key)), None)


@rows
def jobs_of(project: str, pipeline: str) -> QuerySet[Run]:
    return Run.objects.filter(project=project, cause=pipeline).exclude(job="").defer("plan")


@rows
def any_due(project: Project, now: datetime) -> QuerySet[Run, str]:
    return Run.objects.filter(project=project, due__lte=now).values_list("pk", flat=True)[:1]


@rows
def due(project: Project, now: datetime) -> QuerySet[Run]:
    return Run.objects.filter(project=project, due__lte=now).select_related("project", "lease").order_by("position")


@rows
def waiting_count(project: Project, asker: str) -> QuerySet[Run, int]:
    theirs = Run.objects.filter(project=project, state=State.WAITING, asker=asker)
    return theirs.values("asker").annotate(count=Count("*")).values_list("count", flat=True)


@rows
def projects_that_wait(now: datetime) -> QuerySet[Project, str]:
    waiting = Q(ready=False) | Q(held_up=True) | Q(paused_until__gt=now)
    return Project.objects.filter(waiting).values_list("name", flat=True)


@rows
def queues_after(queue: str) -> QuerySet[Run, str]:
    """A queue is named once for each of its runs."""
    following = Run.objects.filter(offered=True, queue__gt=queue)
    return following.order_by("queue").values_list("queue", flat=True)[:QUEUE_ROWS]


@rows
def head_of(queue: str) -> QuerySet[Run]:
    return Run.objects.filter(offered=True, queue=queue).order_by("asked_at", "position")[:1]


@change
def offer(key: str, queue: str, due: datetime | None) -> None:
    Run.objects.filter(pk=key).update(offered=True, queue=queue, due=due)


@change
def schedule(key: str, due: datetime | None) -> None:
    Run.objects.filter(pk=key).update(offered=False, queue="", due=due)


@change
def take(key: str) -> None:
    Run.objects.filter(pk=key, offered=True).update(offered=False, queue="", due=None)


@change
def note_turn(principal: str, at: datetime) -> None:
    Turn.objects.filter(pk=principal).update(at=at)


@rows
def leases_of(node: str) -> QuerySet[Lease, tuple[bool, datetime]]:
    return Lease.objects.filter(node=node).values_list("in_slot", "renewed")


@rows
def started_of_lease(key: str, claim: str) -> QuerySet[Lease, dict[str, Any] | None]:
    return Lease.objects.filter(run=key, claim=claim).values_list("started", flat=True)


@change
def delete_lease(key: str) -> None:
    Lease.objects.filter(run=key).delete()


@rows
def open_trials() -> QuerySet[Trial]:
    return Trial.objects.filter(status__in=(State.WAITING, State.RUNNING)).order_by("at")


@rows
def _pattern(project: Project, name: str) -> QuerySet[Pattern]:
    return Pattern.objects.filter(project=project, name=name)


def active_pattern(project: Project, name: str) -> ActivePattern | None:
    return next((found.rules for found in _pattern(project, name)), None)


@rows
def place_of(project: str, checkin: str) -> QuerySet[Checkin, tuple[str, int]]:
    found = Checkin.objects.filter(artifact__project=project, artifact__hash=checkin)
    return found.values_list(BRANCH_START, "artifact__position")


@rows
def sender_of(project: Project, artifact: str) -> QuerySet[Artifact, tuple[int, bool]]:
    return Artifact.objects.filter(project=project, hash=artifact).values_list("uid", "own")
