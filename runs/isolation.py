"""What a run may not read while a comparison goes on: the attempts at its task, and that task's solution."""

from collections.abc import Callable

from django.db.models import Q

from core.accounts.people import Hidden
from core.mirror.models import Checkin
from ocxlib.fossil import checkins
from ocxlib.protocol.constants import SERVER, State

from .models import Run

RELATED: list[Callable[[Run], dict[str, str]]] = []
"""Each gives the comparisons that an attempt could copy from even after they have ended, with their threads."""


def hidden_from(run: Run) -> Hidden:
    runs = Run.objects.filter(project=run.project_id)
    unfinished = runs.filter(state__in=(State.WAITING, State.RUNNING), sent_by=SERVER, request__has_key="attempt")
    comparisons = dict(unfinished.values_list("cause", "thread"))
    if attempt := _attempt_behind(run):
        comparisons |= {name: thread for related in RELATED for name, thread in related(attempt).items()}
    if not comparisons:
        return Hidden()
    tries = Q(cause__in=comparisons, sent_by=SERVER, request__has_key="attempt")
    if attempt:  # a person may have run an attempt again on its thread, and continued that run
        there = Q(thread__in=list(comparisons.values()))
        tries |= there & ~Q(cause=attempt.cause) & ~Q(cause__in=runs.filter(there).values("hash"))
    attempts = list(runs.filter(tries).exclude(pk=(attempt or run).pk))
    # Their checks too, and the runs that they asked for.
    names, causes, threads = set[str](), {each.hash for each in attempts}, set(comparisons.values())
    while causes:
        names |= causes
        caused = runs.filter(cause__in=causes).values_list("hash", "thread", "job")
        causes = {name for name, _, _ in caused} - names
        threads |= {thread for _, thread, job in caused if job}
    made = set(Checkin.objects.filter(project=run.project_id, run__in=names).values_list("artifact__hash", flat=True))
    own = (run.started or {}).get("checkin") or ((attempt or run).started or {}).get("checkin", "")
    with run.project.open() as repository:
        results = {each.ended["result"]: each.started["checkin"] for each in attempts if "result" in (each.ended or {})}
        beyond = [pair for pair in results.items() if pair[0] not in made]  # a person may hand in their own check-ins
        beyond += [(attempt.request["solution"], own)] if attempt and "solution" in attempt.request else []
        work = made.union(*(checkins.ancestry_beyond(repository, *pair, -1) for pair in beyond))
        # What its own checkout holds is no secret: a person may have merged an attempt already.
        unseen = work.difference(checkins.ancestry_beyond(repository, own, "", -1) if work else ())
        later = checkins.with_descendants(repository, unseen)
    return Hidden(frozenset(threads), frozenset(names - {run.hash}), frozenset(later))


def solution_of(run: Run) -> str:
    attempt = _attempt_behind(run)
    return str(attempt.request.get("solution", "")) if attempt else ""


def _attempt_behind(run: Run) -> Run | None:
    """The attempt that this run is, or that asked for it."""
    if run.is_attempt or not run.cause:
        return run if run.is_attempt else None
    cause = Run.objects.filter(pk=Run.key_of(run.project_id, run.cause), position__lt=run.position).first()
    return _attempt_behind(cause) if cause else None
