"""What `ocx audit` checks of runs."""

from django.conf import settings
from django.utils import timezone

from core.mirror import audit
from core.mirror.models import Artifact, Finding, Project
from ocxlib.protocol.constants import Kind, State
from ocxlib.protocol.message_finder import Message

from .models import Run

_SLACK_SECONDS = 60


def findings(project: Project, messages: list[tuple[Artifact, Message]]) -> list[Finding]:
    runs = {run.hash: run for run in Run.objects.filter(project=project).defer("request").iterator()}
    outcomes: dict[str, str] = {}
    found = []
    for artifact, message in messages:
        if message.kind == Kind.RUN and artifact.hash not in runs:
            found.append(
                audit.differs(project, artifact.hash, artifact.sender, "The mirror has no run for this request.")
            )
        elif message.kind == Kind.ENDED and artifact.own:
            outcomes.setdefault(message.fields["run"], message.fields["outcome"])
    in_mirror = set(Artifact.objects.filter(project=project, own=True).values_list("hash", flat=True))
    for run in runs.values():
        # Its `ended` may have come since the messages were read.
        unchecked = run.hash not in outcomes and run.ended_hash in in_mirror
        if outcomes.get(run.hash, "") != run.outcome and not unchecked:
            found.append(audit.differs(project, run.hash, run.asker, "The mirror has another outcome than Fossil."))
        elif _is_overdue(run):
            note = f"It is still {run.state}, and should have had its `ended`. Run `ocx doctor`."
            found.append(audit.finding(project, "no_answer", run.hash, run.asker, note))
    return found


def _is_overdue(run: Run) -> bool:
    if run.state == State.ENDED:
        return False
    if run.state == State.RUNNING and run.is_pipeline:
        ends = list(run.job_runs.values_list("ended_at", flat=True))
        if None in ends:  # that job is judged on its own
            return False
        since, seconds = max(filter(None, [run.asked_at, run.started_at, *ends])), 0
    elif run.state == State.RUNNING and run.started_at:
        since, seconds = run.started_at, run.started["limits"]["seconds"] + settings.LEASE_SECONDS
    else:
        since, seconds = run.asked_at, 0 if run.refusal else run.facts.wait_seconds
    return bool((timezone.now() - since).total_seconds() > seconds + _SLACK_SECONDS)
