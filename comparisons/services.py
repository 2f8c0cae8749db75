"""What a person can do with tasks and comparisons."""

import re

from core.accounts import audience
from core.accounts.people import Actor
from core.mirror import lookup, sync
from core.mirror.conversation import Topic
from core.mirror.models import Ticket
from ocxlib.errors import NotAllowed, NotFound, OcxError
from ocxlib.fossil import artifacts
from ocxlib.protocol import comparisons, message_finder, post_text
from ocxlib.protocol.comparisons import Compare
from ocxlib.protocol.planner import Refusal
from ocxlib.protocol.schemas import Invalid
from patterns.models import Pattern

from . import receivers
from .forms import TaskForm
from .models import Comparison, Task


def find(actor: Actor, typed: str) -> Comparison:
    found = lookup.by_prefix(Comparison.visible_to(actor), "hash", typed, "comparison")
    actor.note_read(found.topic.right)
    return found


def compare(actor: Actor, task: str, patterns: list[str], repeat: int = 1) -> Comparison:
    names = [Pattern.named_by(actor.project, each) for each in patterns if each.strip()]
    try:
        comparisons.check_sender(actor.sender)
        tasks = Task.visible_to(actor)
        message = Compare.read({"task": lookup.page_name(task, after="/tasks/"), "patterns": names, "repeat": repeat})
        receivers.checked(actor.project, message, actor.sender)
    except NotFound as error:
        raise NotFound(f"{error} There are: {', '.join(each.name for each in tasks) or 'none'}.") from error
    except Invalid as error:
        raise OcxError(f"The comparison is not valid: {error}. Correct it.") from error
    except Refusal as refusal:
        raise (OcxError if actor.sender.role.develops else NotAllowed)(str(refusal)) from refusal
    title, text = f"Compare on {message.task}", post_text.post(message)
    post = artifacts.ForumPost(date=artifacts.next_date(), user=actor.login, title=title, text=text)
    return find(actor, sync.write(actor.project, post))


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
    name = "-".join(re.findall(r"[a-z0-9]+", found.title.lower())[:6])[:50].strip("-") or "ticket"
    name += f"-{found.uuid[:6]}" * Task.objects.filter(project=actor.project, name=name).exists()
    prose = post_text.as_prose(f"{post_text.as_text(found.title)}\n\n{message_finder.prose(description)}")[0]
    form = TaskForm(actor.project, data={"name": name, "prose": prose, "check": check})
    if not form.is_valid():
        raise OcxError(f"The task cannot be saved. {next(iter(form.errors.values()))[0]!s}")
    return form.save(actor)
