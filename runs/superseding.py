"""Stop the runs that `on` started for a branch's earlier check-ins, once a newer one has its own."""

from core.mirror import outbox
from core.mirror.models import Artifact, Checkin
from ocxlib.fossil import checkins
from ocxlib.protocol import post_text
from ocxlib.protocol.constants import SERVER, State
from ocxlib.protocol.messages import Stop
from patterns.models import Pattern

from .models import Run


def may_cancel(run: Run) -> bool:
    """Whether a newer check-in would stop it. Never one of a tag or a stage, or that a person asked for or started."""
    if not run.sender.is_server or run.released_by or run.person or "tag" in run.request:
        return False
    pattern = Pattern.objects.filter(project=run.project_id, name=run.pattern).first()
    if not pattern or not (settings := pattern.rules.settings) or run.cause != run.request.get("checkout"):
        return False
    # A stage may have come to rely on a run that an earlier version of the page would have left alone.
    if Artifact.objects.filter(project=run.project_id, hash=pattern.version, position__gt=run.position).exists():
        return False
    if settings.cancel_superseded != "auto":
        return settings.cancel_superseded == "always"
    with run.project.open() as repository:
        on_main = checkins.branch_of(repository, run.cause) == checkins.main_branch(repository)
    return not on_main and ("manual" in run.request or not _may_leave_traces(run))  # that one waits for a go


def _may_leave_traces(run: Run) -> bool:
    """With a key, a home or a run user it may be halfway through publishing something."""
    return bool(run.plan and (run.planned.secrets or run.planned.apis or run.planned.homes or run.planned.user))


def cancel_before(pattern: Pattern, checkin: Checkin) -> None:
    project, newer = pattern.project, checkin.artifact.hash
    ours = Run.objects.filter(project=project, stop="", sent_by=SERVER).exclude(cause="")
    # The index of states finds few rows, and that of patterns finds all history.
    unfinished = [run for state in (State.RUNNING, State.WAITING) for run in ours.filter(state=state)]
    for run in (run for run in unfinished if run.pattern == pattern.name):
        with project.open() as repository:
            on_branch = run.cause != newer and checkins.branch_of(repository, run.cause) == checkin.branch
            # The other leaf of a fork is not older.
            if not (on_branch and checkins.contains(repository, newer, run.cause)):
                continue
        is_spared = pattern.settings.get("cancel_superseded") != "always" and any(
            map(_may_leave_traces, Run.objects.filter(project=project, cause=run.hash))
        )
        if may_cancel(run) and not is_spared:
            cancel(run, newer)


def cancel(run: Run, newer: str) -> None:
    if not outbox.holds(run.project, key := f"stop/{run.hash}"):
        text = post_text.post(Stop(run=run.hash, superseded_by=newer))
        outbox.add(run.project, run.topic.reply(run.hash, SERVER, text), key=key)
