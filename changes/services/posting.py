"""Check a message about a change, and write it in its sender's name."""

from typing import Any, TypeVar

from changes import controller, posts, refusals
from changes.models import Change, Merge, Review
from core.accounts.people import Actor
from core.mirror import sync
from core.mirror.conversation import Topic
from core.tools import thread_tools
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol import change_messages as messages
from ocxlib.protocol import message_finder, post_text, strict_json
from ocxlib.protocol.change_messages import AboutChange
from ocxlib.protocol.constants import BLOCK_BYTES
from ocxlib.protocol.schemas import Invalid
from runs.models import Run

Shape = TypeVar("Shape", bound=AboutChange)
Row = TypeVar("Row", Change, Review, Merge)


def read(shape: type[Shape], **fields: Any) -> Shape:
    try:
        message = shape.read(strict_json.cleaned(fields))
    except Invalid as error:
        raise OcxError(f"The {shape.kind} is not valid: {error}. Correct it, and send it again.") from error
    if len(post_text.block(shape.kind, message.fields()).encode()) > BLOCK_BYTES:
        raise OcxError(f"The {shape.kind} is larger than {BLOCK_BYTES >> 10} KiB. Shorten it, or send it in parts.")
    return message


def typed(text: str) -> str:
    return message_finder.normalized(text).strip("\n").rstrip()


def check_may_write(actor: Actor, topic: Topic) -> None:
    thread_tools.check_may_post(actor, topic, "c" if topic.on_ticket else "4")
    if not actor.may_write_openly(topic):
        raise NotAllowed(
            "Some readers of that thread may not read what this run has read, so it may write nothing into a change "
            "there. Say it with post, which stores it behind a link."
        )


def check_readable(text: str, message: AboutChange) -> None:
    found = message_finder.find(text)
    if not isinstance(found, message_finder.Message) or found.fields != message.fields():
        raise OcxError(f"The {message.kind} has too many lines or levels of quotation to be read back. Shorten it.")


def send(actor: Actor, change: Change, message: AboutChange, to: str = "") -> str:
    project = actor.project
    if not sync.was_written():
        sync.catch_up(project)
        if Change.objects.latest_of(project, change.branch) != change:
            raise OcxError(f"The branch {change.branch} has a newer change than this one. Use that.")
        change.refresh_from_db()
        refusals.check_sender(message, actor.sender, change)
        if not isinstance(message, messages.Merge):  # a developer merges, whatever they may post
            check_may_write(actor, change.topic)
        refusals.check_state(message, change)
        with project.open() as repository:
            refusals.check_repository(repository, message, change, actor.sender)
        check_readable(posts.text(change, message), message)
    name = sync.write(project, posts.reply(change, message, actor.login, to))
    controller.advance(project)
    change.refresh_from_db()
    return name


def written(model: type[Row], actor: Actor, name: str) -> Row:
    if not (row := model.objects.filter(pk=Run.key_of(actor.project.name, name)).first()):
        raise OcxError("The branch or its change moved at the same moment, so this did not count. Send it again.")
    return row
