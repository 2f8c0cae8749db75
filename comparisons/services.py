"""What a person can do with tasks and comparisons."""

import secrets
import unicodedata

from core.accounts import audience
from core.accounts.people import Actor
from core.mirror import lookup, sync
from core.mirror.conversation import Topic
from core.mirror.models import Ticket
from ocxlib.errors import NotAllowed, NotFound, OcxError
from ocxlib.fossil import artifacts, cards, checkins
from ocxlib.protocol import comparisons, lifecycle, message_finder, post_text
from ocxlib.protocol.comparisons import Compare
from ocxlib.protocol.constants import plain_name
from ocxlib.protocol.messages import Stop
from ocxlib.protocol.planner import Refusal
from ocxlib.protocol.schemas import Invalid
from patterns.models import Pattern
from runs.models import Run

from . import check_scripts, history, receivers
from .forms import TaskForm
from .models import Comparison, Task, caused_by

_MOST_TASKS = 50


def find(actor: Actor, typed: str) -> Comparison:
    found = lookup.by_prefix(Comparison.visible_to(actor), "hash", typed, "comparison")
    actor.note_read(found.topic.right)
    return found


def in_set(actor: Actor, name: str) -> list[Comparison]:
    found = list(Comparison.visible_to(actor).filter(fields__set=name).reverse())
    actor.note_read({each.topic.right for each in found})
    return found


def compare(actor: Actor, tasks: list[str], patterns: list[str], repeat: int = 1) -> Comparison:
    """Each task gets a comparison, and several form a set. Returns the first. If one is refused, none is made."""
    try:
        comparisons.check_sender(actor.sender)
    except Refusal as refusal:
        raise NotAllowed(str(refusal)) from refusal
    names = [Pattern.named_by(actor.project, each) for each in patterns if each.strip()]
    tasks = list(dict.fromkeys(plain_name(lookup.page_name(each, after="/tasks/")) for each in tasks if each.strip()))
    if not 0 < len(tasks) <= _MOST_TASKS:
        raise OcxError(f"Choose 1 to {_MOST_TASKS} tasks.")
    fields = {"patterns": names, "repeat": repeat, "set": secrets.token_hex(5) if len(tasks) > 1 else None}
    messages = [_checked(actor, fields | {"task": task}) for task in tasks]
    posts = [
        artifacts.ForumPost(
            date=artifacts.next_date(), user=actor.login, title=f"Compare on {each.task}", text=post_text.post(each)
        )
        for each in messages
    ]
    last = find(actor, sync.write_all(actor.project, posts))
    return in_set(actor, last.set)[0] if last.set else last


def stop(actor: Actor, chosen: list[Comparison]) -> list[str]:
    """Returns the runs. The newest go first, or a waiting one would start in the place of one that was stopped."""
    actor.require_developer("stop a comparison")
    sync.catch_up(actor.project)  # a new one's runs may still be in the outbox
    runs, found = list[Run](), list(caused_by(actor.project.name, [each.hash for each in chosen]))
    while found:  # then the checks, and what the attempts asked for. A pipeline stops its own jobs.
        runs += found
        later = Run.objects.filter(project=actor.project, cause__in=[run.hash for run in found], job="")
        found = [run for run in later if run not in runs]
    stops = {
        run.hash: run.topic.reply(run.hash, actor.login, post_text.post(message))
        for run in sorted(runs, key=lambda run: -run.position)
        if lifecycle.has_effect(run.facts, message := Stop(run=run.hash))
    }
    if stops:
        sync.write_all(actor.project, list(stops.values()))
    elif not sync.was_written():
        raise OcxError("All its runs have ended, or are being stopped. Nothing was changed.")
    return list(stops)


def _checked(actor: Actor, fields: dict[str, object]) -> Compare:
    try:
        tasks = Task.visible_to(actor)
        receivers.checked(actor.project, message := Compare.read(fields), actor.sender)
    except NotFound as error:
        raise NotFound(f"{error} There are: {', '.join(each.name for each in tasks) or 'none'}.") from error
    except Invalid as error:
        raise OcxError(f"The comparison is not valid: {error}. Correct it.") from error
    except Refusal as refusal:
        raise OcxError(str(refusal)) from refusal
    return message


def task_from(actor: Actor, ticket: str, check: str) -> str:
    """Returns its name. Its prompt is the ticket's title and description."""
    actor.require_admin("save a task")
    found = lookup.by_prefix(Ticket.objects.filter(project=actor.project), "uuid", ticket, "ticket")
    if not audience.may_copy(actor.project, needs="r", to="j"):
        raise OcxError(
            "A task is a wiki page, and some who read the wiki may not read tickets, so the ticket was not copied. "
            "Write the prompt yourself with Save a task, or grant the capability r to everyone who has j."
        )
    said = Topic(found.uuid, on_ticket=True).rows(actor.project).filter(artifact__own=False)
    first = said.order_by("artifact__position").values_list("text", flat=True).first()
    description = found.fields.get("comment") or first or ""
    prose = f"{post_text.as_text(found.title)}\n\n{message_finder.prose(description)}"
    return _form(actor, _free_name(actor, found.title, found.uuid), prose, check=check).save(actor)


def task_from_history(actor: Actor, checkin: str, check: str) -> str:
    """Returns its name. It starts from a new check-in, which has that one's tests and not its code."""
    actor.require_admin("save a task")
    project = actor.project
    if not audience.may_copy(project, needs="o", to="j"):
        raise OcxError(
            "A task is a wiki page, and some who read the wiki may not read check-ins, so nothing was copied. "
            "Grant the capability o to everyone who has j."
        )
    with project.open() as repository:
        if not (found := history.offer(project, repository, checkins.resolve(repository, checkin))):
            raise OcxError("That check-in did not change both tests and code. Choose one from the Tasks page.")
        name = _free_name(actor, found.comments[0] if found.comments else "", found.checkin)
        start = history.start(repository, found, check_scripts.of(project, check, found.checkin), name, actor.login)
    form = _form(actor, name, found.prompt, check=check, checkout=cards.name_of(start.encode()), solution=found.checkin)
    sync.write(project, start)
    return form.save(actor)


def _free_name(actor: Actor, title: str, id: str) -> str:
    # Accents and vowel signs are marks, and belong to their word.
    words = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in plain_name(title)).split()
    name = "-".join(words[:6])[:50].strip("-") or id[:10]
    return name + f"-{id[:6]}" * Task.objects.filter(project=actor.project, name=name).exists()


def _form(actor: Actor, name: str, prose: str, **fields: str) -> TaskForm:
    prose = post_text.as_prose(prose)[0]
    if not isinstance(message_finder.find(f"{prose}\n\n{post_text.block('task', {})}"), message_finder.Message):
        prose = post_text.quoted(prose)  # an open fence would take in the settings, but it ends with a quotation
    form = TaskForm(actor.project, data={"name": name, "prose": prose, **fields})
    if not form.is_valid():
        raise OcxError(f"The task cannot be saved. {next(iter(form.errors.values()))[0]!s}")
    return form
