"""End the leases that no node will: those of a silent or a removed node, and of a run that is gone."""

from contextlib import suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from core.mirror import heartbeat, sync, transactions
from core.mirror.models import Heartbeat, Project
from ocxlib import site
from ocxlib.errors import Busy, Corrupt
from ocxlib.protocol.constants import Outcome, State
from ocxlib.protocol.messages import Ended
from ocxlib.protocol.planner import Plan

from . import rights, transitions
from .models import READING, Lease, Run


def revoke(node: str, why: str) -> None:
    """Abandons all of the node's runs."""
    theirs = Run.objects.filter(Q(lease__node=node) | Q(node=node, state=State.RUNNING)).select_related("project")
    for project in {run.project for run in theirs.filter(project__in=site.load().names)}:
        with suppress(Busy, Corrupt):  # its leases run out afterwards
            with transactions.of(project.name):
                transitions.advance_all(theirs.filter(project=project), why)
            sync.catch_up(project)


def forget_absent(project: Project) -> None:
    """The leases of runs that went with a restored repository."""
    of_project = Lease.objects.filter(run__key__startswith=Run.key_of(project.name, ""))
    of_project.exclude(run__in=Run.objects.filter(project=project).values("pk")).delete()


def _end_lapsed(project: Project) -> None:
    for run, why in rights.lapsed_without_node(project):
        with transactions.of(project):
            run.refresh_from_db()
            if not run.current_lease and (run.person or not transitions.is_started(run)):
                transitions.end(
                    run, Ended(run=run.hash, outcome=Outcome.STOPPED if run.person else Outcome.REFUSED, note=why)
                )


def _restore_leases(project: Project) -> None:
    """For running runs whose leases went with the database."""
    unleased = Run.objects.filter(project=project, state=State.RUNNING, lease=None).exclude(node="")
    for key, node in unleased.values_list("key", "node"):
        with transactions.of(project):
            run = Run.objects.get(pk=key)
            if not transitions.is_answered(run):
                # What it had read went with the database, so it counts as having read everything.
                needs = READING if run.started.get("user") else ""
                Lease.objects.get_or_create(run=run, defaults={"node": node, "renewed": timezone.now(), "needs": needs})


def cutoff() -> datetime | None:
    """A lease that was last renewed before it is over. Only time in which the node API was up counts against a node."""
    web, length = Heartbeat.objects.filter(part=heartbeat.WEB).first(), timedelta(seconds=settings.LEASE_SECONDS)
    return web.at - length if web and web.at - web.since > length else None


def expire(project: Project) -> list[Plan]:
    """Abandons the runs of silent nodes."""
    if Run.objects.filter(project=project, state__in=(State.WAITING, State.RUNNING)).exists():
        _end_lapsed(project)
        _restore_leases(project)
    if not (Lease.objects.exists() and (before := cutoff())):
        return []
    over = Lease.objects.filter(run__key__startswith=Run.key_of(project.name, ""), renewed__lt=before)
    if not over.exists():
        return []
    with transactions.of(project):
        why = f"was silent for more than {settings.LEASE_SECONDS:g} s"
        offered = transitions.advance_all(Run.objects.filter(pk__in=over.values("run")), why)
        over.delete()  # any whose run is gone
    return offered
