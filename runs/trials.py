"""Try a pattern on the files that a person has saved. A node runs it like a run, and Fossil never hears of it."""

import secrets
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from core import celery
from core.accounts import people
from core.accounts.people import Actor
from core.mirror import transactions
from ocxlib.errors import NotAllowed, OcxError, suppress_lasting
from ocxlib.protocol import hosts, planner
from ocxlib.protocol.caches import Access
from ocxlib.protocol.constants import NODE_PREFIX, Outcome, State
from ocxlib.protocol.planner import Plan
from patterns.models import Pattern

from . import cache_access, hot_queries, human_runs, isolation, rights
from .models import Run, Trial

ID = "0" * 64
"""What a node is told in place of a run's id."""
OFFER_TASK = "nodes.offer_trials"
"""The Celery task that wakes nodes for the waiting trials."""


def plan_for(actor: Actor, pattern: str, principal: str) -> Plan:
    """With no credential, secret, API or home. It is enough that the person behind the run may ask for the pattern."""
    name = planner.pattern_named({"pattern": Pattern.named_by(actor.project, pattern)})
    active, person = Pattern.active(actor.project, name), people.actor(actor.project, principal).sender
    sender = person if planner.may_ask(person, active) else actor.sender
    try:
        plan = planner.plan({"pattern": name or pattern}, sender, active, Pattern.names(actor.project))
    except planner.Refusal as refusal:
        raise (OcxError if planner.may_ask(sender, active) else NotAllowed)(str(refusal)) from refusal
    if plan.person:
        raise OcxError(f"{name} is for a person, so there is no program to try. Try the project's tests.")
    if plan.branches or plan.tags:
        raise NotAllowed(f"{name} runs only on certain branches or tags, so it cannot be tried on other files.")
    fields = {key: value for key, value in plan.fields().items() if key not in ("user", "secrets", "apis", "homes")}
    for limits in ("limits", "pattern_limits"):
        fields.get(limits, {}).pop("tokens", None)
    return Plan.read(fields | {"cache_access": cache_access.of_trial(actor.project).fields()})


def checks_of(run: Run) -> Plan | None:
    """A trial of the pattern that `toolchain_of` names. For * that is one that check-ins start, a pipeline first."""
    if not (named := run.planned.toolchain_of):
        return None
    names = [named]
    if named == "*":
        pages = {each.name: each.rules.settings for each in Pattern.objects.filter(project=run.project)}
        usual = {
            name: page
            for name, page in pages.items()
            if page and page.on and not (page.user or page.secrets or page.apis)
        }
        names = sorted(usual, key=lambda name: (not usual[name].pipeline, name))
    for name in names:
        with suppress_lasting():
            if not (plan := plan_for(people.actor(run.project, run.principal), name, run.principal)).manual:
                return _without_solution(plan, run)
    return None


def within(plan: Plan, run: Run) -> Plan:
    """A trial runs the run's own files, so it must not be a way around the run's limits or a person's start.

    Only the checks that `toolchain_of` gives it keep the hosts that they name, since they must fetch their packages.
    """
    if plan.manual:
        raise NotAllowed(f"{plan.pattern} waits for a person's start, so a run may not try it. Try another pattern.")
    allowed = run.planned.limits.network
    if (checks := checks_of(run)) and checks.pattern == plan.pattern:
        allowed = [*allowed, *(each for each in plan.limits.network if hosts.Host.read(each).name != "*")]
    network = hosts.common(plan.limits.network, allowed)
    limits = plan.limits.model_copy(update={"network": network})
    return _without_solution(plan, run).model_copy(update={"limits": limits})


def _without_solution(plan: Plan, run: Run) -> Plan:
    """The main branch's cache may hold a build of the code that solves a task from history."""
    return plan.model_copy(update={"cache_access": Access()}) if isolation.solution_of(run) else plan


def ask(actor: Actor, run: Run, pattern: str) -> None:
    """It replaces the run's last one."""
    human_runs.check_own(actor, run)
    plan = plan_for(actor, pattern, run.principal)
    if plan.manual:
        raise NotAllowed(f"{plan.pattern} waits for a start, so it cannot be tried here. Try another pattern.")
    if not planner.may_ask(actor.sender, Pattern.active(actor.project, plan.pattern or "")):
        plan = within(plan, run)
    fields = plan.fields() | {"keep": [], "session": False}
    with transactions.of(actor.project):
        Trial.objects.filter(run=run.key).delete()
        Trial.objects.create(claim=secrets.token_hex(16), run=run.key, plan=fields, checkin=human_runs.latest(run))
    celery.send(OFFER_TASK)


def waiting(wanted: Callable[[Plan], bool]) -> list[Trial]:
    return [each for each in hot_queries.open_trials() if each.status == State.WAITING and wanted(Plan.read(each.plan))]


def running() -> QuerySet[Trial]:
    return Trial.objects.filter(status=State.RUNNING)


def claim(node: str, wanted: Callable[[Plan], bool], has_room: Callable[[], bool]) -> Trial | None:
    for trial in waiting(wanted):
        if _end_if_lapsed(trial):
            continue
        with transaction.atomic():
            transactions.lock(NODE_PREFIX + node)  # its slots are counted
            unclaimed = Trial.objects.filter(pk=trial.pk, status=State.WAITING)
            if has_room() and unclaimed.update(status=State.RUNNING, node=node, at=timezone.now()):
                return trial
    return None


def _end_if_lapsed(trial: Trial) -> bool:
    run = Run.objects.filter(pk=trial.run, project__ready=True).select_related("project").first()
    if why := run and rights.lapse(run):
        Trial.objects.filter(pk=trial.pk, status=trial.status).update(status=Outcome.STOPPED, note=why)
    return bool(why)


def held(node: str, claims: list[str]) -> QuerySet[Trial]:
    return running().filter(node=node, claim__in=claims)


def expire() -> None:
    if not hot_queries.open_trials():
        return
    for trial in running():
        _end_if_lapsed(trial)
    now = timezone.now()
    silent = Q(status=State.RUNNING, at__lt=now - timedelta(seconds=settings.LEASE_SECONDS))
    over = Trial.objects.filter(silent | Q(status=State.WAITING, at__lt=now - timedelta(minutes=10)))
    if over.exists():
        over.update(
            status=Outcome.LOST, note="No node took it, or its node fell silent. Check the nodes, and try again."
        )
