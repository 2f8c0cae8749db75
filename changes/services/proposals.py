"""Open, close and reopen a change."""

from changes import controller, posts, refusals
from changes.models import Change
from core.accounts.people import Actor
from core.mirror import lookup, sync
from core.mirror.conversation import Topic
from ocxlib.errors import NotAllowed
from ocxlib.fossil import artifacts
from ocxlib.protocol import change_messages as messages
from runs import services as run_services

from . import finders, posting


def propose(
    actor: Actor, branch: str, title: str = "", text: str = "", target: str = "", thread: str = "", ticket: str = ""
) -> Change:
    """On a thread or a ticket, or else on a new thread. A run proposes its own branch, on its own thread."""
    actor.require("o")
    project, thread = actor.project, thread.strip() or (actor.run.id if actor.run else "")
    given = {
        "title": title,
        "text": posting.typed(text),
        "target": finders.branch_in(actor, target) or None,
        "ticket": finders.ticket(actor, ticket),
    }
    message = posting.read(messages.Propose, branch=finders.branch_in(actor, branch), **given)
    refusals.check_sender(message, actor.sender)
    topic, parent = lookup.topic(project, thread, actor.capabilities) if thread else (Topic("", on_ticket=False), "")
    posting.check_may_write(actor, topic)
    if actor.run and (actor.run.is_attempt or run_services.find(actor, actor.run.id).branch != message.branch):
        raise NotAllowed("A run may propose only the branch that it pushes to, and not as an attempt in a comparison.")
    return open_change(actor, message, actor.login, topic, parent)


def open_change(actor: Actor, message: messages.Propose, sender: str, topic: Topic, parent: str) -> Change:
    project = actor.project
    if not sync.was_written():
        sync.catch_up(project)
        refusals.check_state(message, Change.objects.latest_of(project, message.branch))
        with project.open() as repository:
            found = refusals.proposed(project, repository, message)
        message = messages.Propose.read(message.fields() | {"target": found.target, "checkin": found.tip})
    posting.check_readable(text := posts.text(Change(project=project, branch=message.branch), message), message)
    heading = (message.title or f"Change on {message.branch}")[: messages.TITLE_CHARACTERS]
    post = (
        topic.reply(parent, sender, text)
        if topic.id
        else artifacts.ForumPost(date=artifacts.next_date(), user=sender, title=heading, text=text)
    )
    change = posting.written(Change, actor, sync.write(project, post))
    controller.advance(project)
    return change


def close(actor: Actor, change: Change, note: str = "") -> None:
    posting.send(actor, change, posting.read(messages.Close, branch=change.branch, note=posting.typed(note) or None))


def reopen(actor: Actor, change: Change) -> None:
    posting.send(actor, change, messages.Reopen(branch=change.branch))
