"""Whom a run's end concerns, and how much they are told."""

from django.conf import settings

from changes import merge_checkins
from core.accounts import audience, people
from core.accounts.people import Actor
from core.mirror.models import Artifact, Checkin
from ocxlib.errors import OcxError
from ocxlib.protocol import output
from ocxlib.protocol.constants import SERVER, Outcome
from runs import branches, history, logs, rights
from runs.models import Run
from runs.schemas import RunRecord

from . import notification_queue, topics
from .notification_queue import Mail

_MOST_FIXED = 20


def ended(run: Run) -> None:
    fixed = history.failures_fixed_by(run, _MOST_FIXED)
    about = [] if run.is_superseded else [run.outcome, *[topics.RECOVERED] * bool(fixed)]
    mails = []
    # A comparison's attempts are expected to fail.
    if settings.EMAIL_HOST and about and not run.is_of_comparison and not history.repeats_scheduled_failure(run):
        logins = dict.fromkeys(filter(None, map(_person_behind, (run, *fixed))))
        readers = (people.actor(run.project, login) for login in logins)
        mails = [
            _mail(run, each, bool(fixed)) for each in readers if run in Run.objects.visible_to(each).filter(pk=run.pk)
        ]
    notification_queue.add(run.project, "run.ended", about, _data(run) | {"recovered": bool(fixed)}, mails)


def _data(run: Run) -> dict[str, object]:
    """A webhook's receiver has no account, so it is told no more than the forum's readers may be."""
    record = RunRecord.of(run)
    if "withheld" in run.ended or not audience.may_copy(run.project, needs=run.tool_needs | {run.topic.right}, to="2"):
        record.note = None
    if audience.may_copy(run.project, needs="o", to="2") and (source := run.source):
        record.branch, record.message = source.branch, source.message
    return record.model_dump(mode="json")


def _person_behind(run: Run) -> str:
    """Who asked or pushed. For OCX's own runs: who made the check-in, asked for the merge or wrote the schedule."""
    if rights.has_its_person(run):
        return run.principal
    if run.principal != SERVER:
        return ""
    checkins = Checkin.objects.filter(artifact__project=run.project_id, artifact__hash=run.checkin)
    checkin = checkins.select_related("artifact").first()
    if not checkin or "scheduled" in run.request or merge_checkins.is_aside(checkin):
        return _live_sender(Artifact.objects.filter(project=run.project_id, hash=run.cause).first())
    if not checkin.artifact.own:
        return _live_sender(checkin.artifact)
    if maker := branches.maker_of(run.project, run.checkin):
        return maker.principal if rights.has_its_person(maker) else ""
    login = checkin.artifact.claimed_user  # OCX checks a merge or a suggestion in under its asker's name
    return "" if login == SERVER or people.why_gone(run.project, login) else login


def _live_sender(artifact: Artifact | None) -> str:
    if not artifact or artifact.own or people.why_gone(artifact.project, artifact.sender, artifact.uid):
        return ""
    return artifact.sender


def _mail(run: Run, reader: Actor, has_recovered: bool) -> Mail:
    word, source = topics.RECOVERED if has_recovered else run.outcome, run.source_for(reader)
    subject = f"{run.title}: {word}" + (f" on {source}" if source else "")
    lines = [subject]
    if source:
        lines.append(f"Check-in {run.checkin[:10]}, run {run.hash[:10]}.")
    lines += ["", run.ended.get("note", "") if run.is_sealed else run.note_for(reader)]
    needs = reader.capabilities & (run.report_needs | {run.topic.right})
    return Mail(reader, subject, "\n".join(lines), needs, log_of=run.key if run.outcome in history.FAILURES else "")


def end_of_log(key: str, reader: Actor) -> str:
    """A paragraph for a mail, or nothing. A pipeline's is that of its first job that failed."""
    if (run := Run.objects.filter(pk=key, shunned=False, project__ready=True).first()) and run.has_jobs:
        run = (
            run.job_runs.filter(outcome__in=(Outcome.FAILED, Outcome.LOST), shunned=False).order_by("position").first()
        )
    if not run or not run.ended or run.is_sealed or not reader.capabilities >= run.output_needs:
        return ""
    if run.plan and (answer := run.planned.answer) and (answer.steps or answer.turn):
        return ""  # a stream of JSON is for its page
    try:
        with logs.open_log(run) as log:
            log.seek(max(0, log.seek(0, 2) - 4 * output.TAIL_BYTES))
            lines = output.last_lines(log.read()).splitlines()
    except OcxError:  # it was shunned
        return ""
    heading = f"The end of the log of the job {run.job}:" if run.job else "The end of its log:"
    return "\n".join([heading, "", *(f"    {line}" for line in lines)]) if any(lines) else ""
