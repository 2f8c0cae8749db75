"""How a project's runs have ended and how long they waited. The older ones are counted once in each process."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from django.db.models import Max, QuerySet

from core.mirror.models import Project
from ocxlib.protocol.constants import State
from runs.models import Run

WAITS = (1, 5, 15, 60, 300, 1800, 7200)
WAITED = "seconds waited"
_MARGIN = timedelta(minutes=10)
"""Receipts' times can run backwards, when a clock is corrected."""

_settled: dict[tuple[str, str, int], tuple[datetime, Counter[str]]] = {}
"""For one generation of a project's mirror: a time, and the counts of the runs that ended before it."""


def of(project: Project) -> Counter[str]:
    """By outcome, by bucket of WAITS or +Inf, and WAITED."""
    runs, key = Run.objects.filter(project=project), (project.name, project.code, project.generation)
    until, counts = _settled.get(key, (datetime.fromtimestamp(0, UTC), Counter()))
    ended = runs.filter(ended_at__isnull=False)
    if (last := ended.aggregate(last=Max("ended_at"))["last"]) and last - _MARGIN > until:
        counts, until = counts + _count(ended.filter(ended_at__gte=until, ended_at__lt=last - _MARGIN)), last - _MARGIN
        _settled[key] = until, counts
    # One query, so that a run which ends meanwhile is counted once.
    return counts + _count(ended.filter(ended_at__gte=until), runs.filter(state=State.RUNNING))


def _count(*groups: QuerySet[Run]) -> Counter[str]:
    first, *others = (each.values_list("outcome", "asked_at", "started_at", "released_by") for each in groups)
    counts = Counter[str]()
    for outcome, asked_at, started_at, released_by in first.union(*others, all=True).iterator():
        counts[outcome] += 1
        if started_at and not released_by:
            wait = round((started_at - asked_at).total_seconds())
            counts.update(["+Inf", *(str(most) for most in WAITS if wait <= most)])
            counts[WAITED] += wait
    return counts
