"""Whether the person behind a run may still have it. A run lasts only as long as the right by which it was asked.

This reads today's accounts, so it decides only what OCX writes next. It changes no mirrored row.
"""

from collections.abc import Iterator

from core.accounts import people
from core.mirror import authority
from core.mirror.models import Project
from ocxlib.fossil import users
from ocxlib.protocol import planner
from ocxlib.protocol.constants import AGENT_PREFIX, SERVER, Role, State
from ocxlib.protocol.planner import Sender

from . import hot_queries
from .models import Run


def lapse(run: Run) -> str:
    """Why the run may not start or continue, as the note of its `ended`, or nothing."""
    first = _first(run)
    why = "" if _is_no_persons(first) else _why_gone(first) or _why_not_allowed(first) or _why_not_lent(run)
    if not why and (other := run.person or (run.released_by if run.state == State.WAITING else "")):
        why = people.why_gone(run.project, other)
    return why and f"{why} A run ends with the rights of the person behind it. Someone who may ask can ask again."


def has_its_person(run: Run) -> bool:
    """Whether its principal is a live person, and the same one who asked."""
    first = _first(run)
    return not _is_no_persons(first) and not _why_gone(first)


def lapsed_without_node(project: Project) -> Iterator[tuple[Run, str]]:
    """Each with its lapse: the runs that people are doing, manual ones, and the waiting ones of those who are gone."""
    of_project = Run.objects.filter(project=project).select_related("project")
    runs, waiting = (
        list(of_project.filter(state=State.RUNNING, for_person=True)),
        of_project.filter(state=State.WAITING),
    )
    for login in waiting.values_list("asker", flat=True).distinct():
        if login != SERVER and not login.startswith(AGENT_PREFIX) and people.why_gone(project, login):
            runs += waiting.filter(asker=login, refusal="", stop="")
    manual = waiting.filter(held=True, refusal="", stop="").exclude(asker=SERVER)
    for asked in manual.values("asker", "pattern").distinct():  # one of a kind tells for all
        if (first := manual.filter(**asked).first()) and first not in runs and lapse(first):
            runs += manual.filter(**asked)
    return ((run, why) for run in runs if (why := lapse(run)))


def _first(run: Run) -> Run:
    """The run that the person brought about themselves, where this one follows from another."""
    while run.cause:
        before = hot_queries.run(Run.key_of(run.project_id, run.checked_in_by() or run.cause))
        if not before or before.principal != run.principal or before.position >= run.position:
            break
        run = before
    return run


def _origin(run: Run) -> tuple[int, bool]:
    """Of the artifact by which the person asked: their uid, and whether it was one of OCX's users after all."""
    unknown = 0, run.asker.startswith(AGENT_PREFIX)  # it was shunned
    return next(iter(hot_queries.sender_of(run.project, run.cause if run.sender.is_server else run.hash)), unknown)


def _is_no_persons(run: Run) -> bool:
    """OCX or a run user asked for itself, or a visitor checked in."""
    if run.principal in (SERVER, *users.CATEGORIES):
        return True
    return run.principal.startswith(AGENT_PREFIX) and _origin(run)[1]


def _why_gone(run: Run) -> str:
    uid, own = _origin(run)
    return people.why_gone(run.project, run.principal, 0 if own else uid)


def _why_not_allowed(run: Run) -> str:
    active = hot_queries.active_pattern(run.project, run.pattern) if run.pattern else None
    if run.pattern and not (active and active.settings):
        return ""  # that refuses a waiting run, and is no reason to stop one that has begun
    with run.project.open() as repository:
        person = Sender(run.principal, authority.role_today(repository, run.principal))
    why = f"{person.login} may no longer ask for {run.pattern or 'this run'}."
    if run.role == Role.ADMIN != person.role:  # the request may carry what only an admin's may
        try:
            planner.plan(run.request, person, active)
        except planner.Refusal:
            return why
    if planner.may_ask(person, active):
        return ""
    # For a check-in, a stage and a comparison's check, an admin's page chose the pattern, and `ask` does not count.
    is_admins_choice = run.sender.is_server and run.request.keys().isdisjoint(("prompt", "attempt"))
    return "" if is_admins_choice and (person.role.develops or run.checked_in_by()) else why


def _why_not_lent(run: Run) -> str:
    """For a job with another pattern's rights, which only that pattern's `ask` grants."""
    names_pattern = run.job and run.plan and run.planned.job and run.planned.job.pattern
    if not names_pattern or run.asker != run.principal or (run.pipeline or run).pattern == run.pattern:
        return ""
    active = hot_queries.active_pattern(run.project, run.pattern)
    if not (active and active.settings):
        return ""
    if planner.may_ask(people.actor(run.project, run.asker).sender, active):
        return ""
    return f"{run.asker} may no longer ask for {run.pattern}."
