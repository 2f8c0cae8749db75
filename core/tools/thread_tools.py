"""The tools for threads, tickets and chat."""

import re
import secrets
from datetime import datetime
from itertools import accumulate
from typing import Annotated

from core.accounts.people import Actor
from core.mirror import lookup, sync
from core.mirror.conversation import Topic
from core.mirror.models import ChatMessage, Thread, Ticket
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.fossil import artifacts
from ocxlib.protocol import message_finder, post_text
from ocxlib.protocol.constants import POST_BYTES, Role
from ocxlib.tools import toolkit
from ocxlib.tools.toolkit import CHARACTERS, Characters, More, Offset, Record, about

from . import restricted_text
from .registry import tool

_FIELD_CHARACTERS = 200
_TITLE_CHARACTERS = 125
"""As in Fossil's own form."""


class Posted(Record):
    id: str
    thread: str = about("The thread's or the ticket's id.")
    url: str
    quoted: bool = about("The text looked like a request or a mention, and was posted as a quotation.")


class Said(Record):
    id: str
    sender: str = about("The login on Fossil's receipt.")
    at: datetime
    text: str
    editor: str | None = None


class TopicRecord(Record):
    id: str
    title: str
    status: str | None = None


class Conversation(Record):
    id: str | None = None
    title: str | None = None
    url: str | None = None
    fields: dict[str, str] = about("A ticket's.", default={})
    posts: list[Said] = []
    found: list[TopicRecord] = about("If none was named: the latest ones.", default=[])
    more: More = None


class Chat(Record):
    messages: list[Said]
    more: More


@tool(writes=True, positional=("thread", "text"))
def post(
    actor: Actor,
    text: Annotated[str, about("Markdown.")],
    thread: Annotated[
        str, about("The thread, post or ticket to reply to. Leave it out to open a thread, or in a run for its own.")
    ] = "",
    title: Annotated[str, about("For a new thread or ticket. By default the text's first line.")] = "",
    new_ticket: Annotated[bool, about("Open a ticket instead of a thread.")] = False,
) -> Posted:
    """Reply on a forum thread or a ticket, or open one. It starts no work: use `create` for that."""
    written, quoted = post_text.as_prose(text)
    if not written or len(written.encode()) > POST_BYTES:
        raise OcxError(f"A post needs some text, and at most {POST_BYTES >> 20} MiB of it. Correct the text.")
    if not (thread.strip() or title.strip()) and len(text.split()) == 1 and lookup.hash_in(text):
        raise OcxError(
            'The text is only an id. Give it as "thread", with a text, or give a "title" to post it as it is.'
        )
    if thread.strip() and new_ticket:
        raise OcxError('Give "thread" to reply, or "new_ticket" to open a ticket, but not both.')
    if actor.run and not (thread.strip() or title.strip() or new_ticket):
        thread = actor.run.id
    if thread.strip():
        topic, parent = lookup.topic(actor.project, thread, actor.capabilities)
        check_may_post(actor, topic, "c" if topic.on_ticket else "4")
        if topic.is_closed(actor.project, parent):
            raise NotAllowed("That thread is closed. Open a new one, or ask a moderator to reopen it.")
    else:
        topic = Topic(secrets.token_hex(20) if new_ticket else "", on_ticket=new_ticket)
        check_may_post(actor, topic, "n" if new_ticket else "4")
    heading, files = _heading(title, text), []
    if actor.run and not actor.may_write_openly(topic):
        whole = f"{title}\n\n{message_finder.normalized(text)}".strip()
        url, file = restricted_text.store(actor.project, actor.run.id, whole, sealed=actor.run.is_sealed)
        heading, written, files = f"From run {actor.run.id[:10]}", post_text.link_to("this post", url).strip(), [file]
    artifact: artifacts.Artifact
    if thread.strip():
        artifact = topic.reply(parent, actor.login, written)
    elif new_ticket:
        fields = {"title": heading, "status": "Open", "icomment": written, "login": actor.login}
        fields["mimetype"] = artifacts.MARKDOWN
        artifact = artifacts.TicketChange(date=artifacts.next_date(), user=actor.login, ticket=topic.id, fields=fields)
    else:
        artifact = artifacts.ForumPost(date=artifacts.next_date(), user=actor.login, title=heading, text=written)
    name = sync.write(actor.project, artifact, files)
    topic = lookup.topic(actor.project, name, actor.capabilities)[0]
    return Posted(id=name, thread=topic.id, url=actor.project.url + topic.path(name), quoted=quoted)


def _heading(title: str, text: str) -> str:
    """A first line may be shortened, since the text holds all of it."""
    if len(heading := " ".join(title.split())) > _TITLE_CHARACTERS:
        raise OcxError(f"A title may have {_TITLE_CHARACTERS} characters. Shorten it.")
    first_line = re.sub(r"^#{1,6} ", "", " ".join(text.strip().split("\n")[0].split()))
    return heading or _shortened(first_line, _TITLE_CHARACTERS)


def _shortened(text: str, most: int = _FIELD_CHARACTERS) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}\u2026"


def check_may_post(actor: Actor, topic: Topic, capability: str) -> None:
    """OCX's writer skips Fossil's own checks, moderation among them."""
    actor.check_topic(topic)
    if actor.run and topic == actor.run.topic:
        return
    with actor.project.open() as repository:
        tickets_held = repository.is_on("modreq-tkt") and actor.can(capability) and not actor.can("q")
    if tickets_held if topic.on_ticket else actor.can("3") and not actor.can("4"):
        form = topic.path(topic.id) if topic.id and capability != "n" else "/tktnew" if topic.on_ticket else "/forumnew"
        raise NotAllowed(
            f"{actor.login}'s posts wait for a moderator. Use Fossil's own form: {actor.project.url}{form}"
        )
    if not actor.can(capability) or actor.sender.role == Role.STRANGER:
        advice = f"An admin can give them a role that may, or the capability {capability} in Fossil."
        raise NotAllowed(f"{actor.login} may not post there. {advice}")


@tool(positional=("thread",))
def read_thread(
    actor: Actor,
    thread: Annotated[str, about("A thread, or any post or run on it. Leave it out for a list of threads.")] = "",
    offset: Offset = 0,
    characters: Characters = CHARACTERS,
) -> Conversation:
    """Read a forum thread's posts, oldest first. The offset counts posts."""
    if thread.strip():
        return _read(actor, lookup.topic(actor.project, thread, actor.capabilities)[0], offset, characters)
    actor.require("2")
    threads = Thread.objects.filter(project=actor.project).order_by("-pk")
    rows, more = toolkit.rows_of(threads, threads.count(), offset, "threads")
    return Conversation(found=[TopicRecord(id=row.root, title=_shortened(row.title)) for row in rows], more=more)


@tool(positional=("ticket",))
def read_ticket(
    actor: Actor,
    ticket: Annotated[str, about("Leave it out for a list of tickets.")] = "",
    offset: Offset = 0,
    characters: Characters = CHARACTERS,
) -> Conversation:
    """Read a ticket's fields and its comments, oldest first. The offset counts comments."""
    if ticket.strip():
        return _read(actor, lookup.topic(actor.project, ticket, actor.capabilities)[0], offset, characters)
    actor.require("r")
    tickets = Ticket.objects.filter(project=actor.project).order_by("-pk")
    rows, more = toolkit.rows_of(tickets, tickets.count(), offset, "tickets")
    found = [
        TopicRecord(id=row.uuid, title=_shortened(row.title), status=_shortened(row.fields.get("status", "")))
        for row in rows
    ]
    return Conversation(found=found, more=more)


def _read(actor: Actor, topic: Topic, offset: int, characters: int) -> Conversation:
    actor.require(topic.right)
    actor.check_not_hidden(topic.id)
    edits = topic.last_edits(actor.project)
    keys = topic.entry_keys(actor.project, edits)
    start = toolkit.start_at(offset, len(keys))
    entries = topic.entries_at(actor.project, keys[start : start + toolkit.ROWS], edits)
    said = [
        Said(id=each.id, sender=each.sender, at=each.at, text=each.text, editor=each.editor or None) for each in entries
    ]
    posts, more = _within(said, start, len(keys), characters, "posts")
    ticket = Ticket.objects.filter(project=actor.project, uuid=topic.id).first() if topic.on_ticket else None
    whole = ticket.fields if ticket else {}
    room = max(characters // max(len(whole), 1), _FIELD_CHARACTERS)
    fields = {name: _shortened(value, room) for name, value in whole.items()}
    if fields != whole:
        more = f"{more or ''} A field that ends with \u2026 is cut short: call again with more characters.".strip()
    title, url = _shortened(topic.title(actor.project), characters), actor.project.url + topic.path(topic.id)
    return Conversation(id=topic.id, title=title, url=url, fields=fields, posts=posts, more=more)


def _within(said: list[Said], start: int, length: int, characters: int, unit: str) -> tuple[list[Said], str | None]:
    """As many as fit. They are those from `start` on, among `length` in all."""
    fitting = sum(total <= characters for total in accumulate(len(each.text) for each in said))
    if fitting or not said:
        return said[:fitting], toolkit.more_after(start + fitting, length, unit)
    whole = f"It is cut short: call again with offset {start} and characters {min(len(said[0].text), 1_000_000)}."
    cut = said[0].model_copy(update={"text": said[0].text[:characters]})
    return [cut], f"{whole} {toolkit.more_after(start + 1, length, unit) or ''}".strip()


@tool()
def read_chat(actor: Actor, offset: Offset = -toolkit.ROWS, characters: Characters = CHARACTERS) -> Chat:
    """Read the project's chat: by default its last messages."""
    actor.require("C")
    every = ChatMessage.objects.filter(project=actor.project).order_by("number")
    earlier = toolkit.start_at(offset, length := every.count())
    rows = every[earlier : earlier + toolkit.ROWS]
    said = [Said(id=str(row.number), sender=row.sender, at=row.at, text=row.text or row.filename) for row in rows]
    messages, more = _within(said, earlier, length, characters, "messages")
    return Chat(
        messages=messages, more=more or (f"{earlier} earlier: call with offset 0." if offset < 0 and earlier else None)
    )
