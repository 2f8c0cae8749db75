"""Which offered run is next. A queue holds one person's runs that ask the same of a node."""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime

from django.utils import timezone

from ocxlib import site
from ocxlib.protocol.planner import Plan

from . import hot_queries
from .models import Run, Turn

_plans: dict[str, Plan] = {}
"""A plan of each queue that was last refused, so that one which no node takes is read only once."""


def next_offered(wanted: Callable[[Plan], bool], skipped: Collection[str] = ()) -> list[tuple[datetime, str]]:
    """For each sender, the key of their oldest run that a node with this test would take, and since when it waits.

    A run waits from its request or from its sender's last claim, whichever is later. The longest wait comes first,
    so the oldest goes first and yet senders take turns.
    """
    projects = site.load().names - {*skipped, *hot_queries.projects_that_wait(timezone.now())}
    oldest: dict[str, Run] = {}
    for run in sorted(_heads(wanted), key=lambda run: (run.asked_at, run.position)):
        if run.project_id in projects:
            oldest.setdefault(run.principal, run)
    heads = [(run.principal, run.asked_at, run.position, run.key) for run in oldest.values()]
    turns = dict(Turn.objects.values_list("principal", "at")) if len(heads) > 1 else {}
    ranked = sorted((max(at, turns.get(principal, at)), at, position, key) for principal, at, position, key in heads)
    return [(at, key) for _, at, _, key in ranked]


def _heads(wanted: Callable[[Plan], bool]) -> list[Run]:
    """The oldest run of each queue that is wanted. A node takes all of a queue or none, so its length costs nothing."""
    global _plans
    heads, refused = [], {}
    for queue in _names():
        if (plan := _plans.get(queue)) and not wanted(plan):
            refused[queue] = plan
            continue
        for run in hot_queries.head_of(queue):
            if wanted(run.planned):
                heads.append(run)
            else:
                refused[queue] = run.planned
    _plans = refused
    return heads


def _names() -> Iterator[str]:
    found = [""]
    while found := hot_queries.queues_after(found[-1]):
        yield from dict.fromkeys(found)
        if len(found) < hot_queries.QUEUE_ROWS:
            return
