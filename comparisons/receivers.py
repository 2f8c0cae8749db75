"""Keep comparisons in step with Fossil, and ask for their runs. What to ask for follows from the runs so far."""

from functools import partial

from core.accounts import people
from core.mirror import outbox, transactions
from core.mirror.models import Artifact, Project
from core.mirror.reader import Arrival
from ocxlib.errors import Busy, NotFound, OcxError
from ocxlib.fossil import checkins
from ocxlib.protocol import comparisons, graph, pages, post_text
from ocxlib.protocol.comparisons import Compare
from ocxlib.protocol.constants import BLOCK_BYTES, SERVER, Kind
from ocxlib.protocol.message_finder import Message
from ocxlib.protocol.messages import Request
from ocxlib.protocol.planner import Refusal, Sender
from ocxlib.protocol.release_messages import Declined
from ocxlib.protocol.schemas import Invalid
from patterns.models import Pattern
from runs.models import Run

from . import check_scripts, verdicts
from .models import Comparison, Task, caused_by


def fits(prompt: str) -> bool:
    return bool(prompt) and len(post_text.block(Kind.RUN, {"prompt": prompt}).encode()) <= BLOCK_BYTES - 2000


def checked(project: Project, message: Compare, sender: Sender) -> Task:
    """Raises Refusal or OcxError if the comparison could not be made. They may be posted, so they quote no page."""
    if not (task := Task.objects.filter(project=project, name=message.task).first()):
        raise NotFound(f'There is no task "{message.task}". The Tasks page lists them, and an admin saves one there.')
    if task.settings is None:
        raise Refusal(f"The page {task.key} is broken. The Tasks page says why, and an admin must correct it.")
    if not fits(task.prose):
        raise Refusal(f"The text of {task.key} is its prompt, and is empty or too long. An admin must correct it.")
    rules = partial(Pattern.active, project)
    comparisons.check(message, sender, pages.Task.read(task.settings), rules, Pattern.names(project))
    return task


def arrived(arrival: Arrival) -> None:
    found, project = arrival.found, arrival.project
    if not isinstance(found, Message) or arrival.is_history:
        return
    if found.kind == Kind.COMPARE:
        _request(arrival, found)
    elif found.kind == Kind.RUN and arrival.sender.is_server and "attempt" in found.fields:
        _add_prompt(arrival, found)
    elif found.kind == Kind.DECLINED and arrival.sender.is_server:
        asked = Comparison.objects.filter(project=project, hash=found.fields["request"])
        asked.update(declined=True, refusal=found.fields["note"])
    elif found.kind == Kind.ENDED and arrival.artifact.own and "result" in found.fields:
        attempt = Run.objects.filter(pk=Run.key_of(project.name, found.fields["run"]))
        Comparison.objects.filter(project=project, hash__in=attempt.values("cause")).update(due=True)


def shunned(project: Project, artifact: Artifact) -> None:
    Comparison.objects.filter(project=project, hash=artifact.hash).delete()
    of_version = Comparison.objects.filter(project=project, task_version=artifact.hash)
    for run in caused_by(project.name, list(of_version.values_list("hash", flat=True))):
        if run.request.pop("prompt", None):
            run.save(update_fields=["request"])
    of_version.update(prompt="")


def _add_prompt(arrival: Arrival, found: Message) -> None:
    """An attempt's post leaves the prompt out, so its run gets it from the task as that was when it was compared."""
    asked = Comparison.objects.filter(project=arrival.project, hash=found.fields.get("cause"))
    if prompt := asked.values_list("prompt", flat=True).first():
        key = Run.key_of(arrival.project.name, arrival.artifact.hash)
        Run.objects.filter(pk=key).update(request={"prompt": prompt} | found.fields)


def _request(arrival: Arrival, found: Message) -> None:
    row = Comparison(
        **arrival.as_request(),
        fields={},
        denied=not arrival.sender.role.develops,
    )
    forgery = arrival.forgery()
    if row.denied and arrival.floods(Comparison.objects.filter(denied=True)):
        return
    try:
        comparisons.check_sender(arrival.sender)
        if forgery:
            raise Refusal(f"{forgery} Ask under your own login.")
        if found.fault:
            raise Invalid(found.fault)
        message = Compare.read(found.fields)
        row.fields, row.task = message.fields(), message.task
        task = checked(arrival.project, message, arrival.sender)
        row.task_version, row.prompt, row.settings = task.version, task.prose, task.settings
    except Invalid as error:
        row.refusal = f"The compare is not valid: {error}. Correct it and post it again."
    except Busy:
        raise
    except (Refusal, OcxError) as refusal:
        row.refusal = str(refusal)
    row.save()


def advance_due(project: Project) -> None:
    for row in Comparison.objects.filter(project=project, due=True).select_related("project"):
        if runs := list(caused_by(project.name, [row.hash])):
            _judge(row, [run for run in runs if "attempt" in run.request])
        elif not row.declined:
            _begin(row)
        Comparison.objects.filter(pk=row.pk).update(due=False)


def _begin(row: Comparison) -> None:
    try:
        if not row.denied:
            people.actor(row.project, row.asker).require("j")
        if row.refusal:
            raise OcxError(row.refusal)
        with row.project.open() as repository:
            checkin = checkins.resolve(repository, row.settings.get("checkout"))
    except Busy:
        raise
    except OcxError as error:
        _write(row, row.hash, [Declined(request=row.hash, note=str(error))])
    else:
        rules = partial(Pattern.active, row.project)
        message, task = Compare.read(row.fields), pages.Task.read(row.settings)
        _write(row, row.hash, comparisons.first_runs(message, task, row.hash, row.asker, checkin, rules))


def _judge(row: Comparison, attempts: list[Run]) -> None:
    judged = set(caused_by(row.project_id, [run.hash for run in attempts]).values_list("cause", flat=True))
    passed: dict[str, bool | None] = {run.hash: verdicts.needs_check(run) if run.ended else None for run in attempts}
    checks = {f"check of {run.hash}": run for run in attempts}
    needs = {name: list[str]() for name in passed} | {name: [run.hash] for name, run in checks.items()}
    passed |= {name: None for name, run in checks.items() if run.hash in judged}
    for run in map(checks.__getitem__, graph.next_runs(needs, passed).ready if row.settings else []):
        task, checkin = pages.Task.read(row.settings), run.started["checkin"]
        protect = comparisons.protected(task, checkin, check_scripts.of(row.project, task.check, checkin))
        _write(row, run.hash, [comparisons.check_request(task, run.hash, row.asker, run.ended["result"], protect)])


def _write(row: Comparison, cause: str, messages: list[Request] | list[Declined]) -> None:
    with transactions.of(row.project):
        if not outbox.holds(row.project, key := f"compare/{cause}"):
            for message in messages:
                outbox.add(row.project, row.topic.reply(cause, SERVER, post_text.post(message)), key=key)
