import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from core.accounts.people import Actor
from core.mirror import sync
from core.tools.registry import tool
from ocxlib.errors import OcxError
from ocxlib.tools import toolkit
from ocxlib.tools.toolkit import More, Offset, Record, about

from . import services, status
from .comments import threads as threads_of
from .models import OPEN, Change
from .schemas import ChangeRecord, ChangeSummary, CommentRecord, ReviewRecord

Branch = Annotated[str, about("The branch, or its change's URL.")]
CommentId = Annotated[str, about("The comment's id, from `read_change`.")]


class Changes(Record):
    change: ChangeRecord | None = about("The one that was named.", default=None)
    reviews: list[ReviewRecord] = about("Its latest.", default=[])
    comments: list[CommentRecord] = []
    open: list[ChangeSummary] = about("If none was named: the open ones.", default=[])
    more: More = None


def _record(change: Change) -> ChangeRecord:
    return ChangeRecord.of_status(status.Status(change))


@tool(positional=("branch",))
def read_change(
    actor: Actor,
    branch: Annotated[str, about("The branch, or its change's URL. Leave it out for the open changes.")] = "",
    offset: Offset = 0,
) -> Changes:
    """Read a proposed branch's checks, reviews and comments. The offset counts comments. `read_diff` has its diff."""
    if not branch.strip():
        actor.require("o")
        listed = Change.objects.visible_to(actor).filter(state=OPEN).order_by("-position")
        rows, more = toolkit.rows_of(listed, listed.count(), offset, "changes")
        actor.note_read({each.topic.right for each in rows})
        return Changes(open=[ChangeSummary.of(each) for each in rows], more=more)
    now = status.Status(services.find(actor, branch))
    placed, more = toolkit.rows_of(threads := threads_of(now), len(threads), offset, "comments")
    reviews = now.reviews
    if len(reviews) > toolkit.ROWS:
        more = f"{more or ''} `read_thread` has the earlier reviews.".strip()
    return Changes(
        change=ChangeRecord.of_status(now),
        reviews=[ReviewRecord.model_validate(each) for each in reviews[-toolkit.ROWS :]],
        comments=[CommentRecord.of(each) for each in placed],
        more=more,
    )


@tool(writes=True)
def propose(
    actor: Actor,
    branch: Annotated[str, about("The branch.")],
    title: Annotated[str, about("One line.")] = "",
    text: Annotated[str, about("The description, in Markdown.")] = "",
    target: Annotated[str, about("By default the branch that it grew from.")] = "",
    thread: Annotated[str, about("The thread or ticket to propose it on. By default a new thread.")] = "",
) -> ChangeRecord:
    """Propose a branch for review and merging. A run's result is proposed by itself."""
    return _record(services.propose(actor, branch, title, text, target, thread))


@tool(writes=True)
def review(
    actor: Actor,
    branch: Branch,
    checkin: Annotated[str, about("The tip that you read.")],
    verdict: Annotated[Literal["approve", "changes", "comment"], about("Asking for changes continues its agent.")],
    text: Annotated[str, about("A summary.")] = "",
    comments: Annotated[
        list[dict[str, Any]] | None,
        BeforeValidator(lambda given: json.loads(given) if isinstance(given, str) else given),  # from a shell
        about('Such as [{"file": "a.py", "line": 3, "text": "Why?"}]. A "suggestion" replaces that line.'),
    ] = None,
) -> ChangeRecord:
    """Review a proposed branch, with comments on its lines."""
    services.review(actor, change := services.find(actor, branch), checkin, verdict, text, comments or ())
    return _record(change)


@tool(writes=True)
def reply_to_comment(
    actor: Actor,
    branch: Branch,
    comment: CommentId,
    text: Annotated[str, about("Markdown.")] = "",
    resolve: Annotated[bool, about("Mark it as dealt with.")] = False,
) -> ChangeRecord:
    """Reply to a review's comment, resolve it, or both."""
    change = services.find(actor, branch)
    if not (text.strip() or resolve):
        raise OcxError('Give a "text", or "resolve".')
    if text.strip():
        services.reply(actor, change, comment, text, resolve=resolve)
    else:
        services.resolve(actor, change, comment)
    return _record(change)


@tool(writes=True)
def apply_suggestion(actor: Actor, branch: Branch, comment: CommentId) -> ChangeRecord:
    """Check in the replacement that a comment suggests."""
    change = services.find(actor, branch)
    if not sync.was_written():  # a repeated call would find it applied
        services.apply_suggestion(actor, change, comment)
    return _record(change)


@tool(writes=True)
def close_change(
    actor: Actor,
    branch: Branch,
    note: Annotated[str, about("Why.")] = "",
    reopen: Annotated[bool, about("Open a closed one again instead.")] = False,
) -> ChangeRecord:
    """Close a change without merging it."""
    change = services.find(actor, branch)
    services.reopen(actor, change) if reopen else services.close(actor, change, note)
    return _record(change)


@tool(writes=True)
def fix_change(
    actor: Actor,
    branch: Branch,
    what: Annotated[Literal["checks", "conflicts"], about("The failed checks, or the conflicts with its target.")],
) -> ChangeRecord:
    """Have the agent that made a branch fix its checks or resolve its conflicts."""
    change = services.find(actor, branch)
    if not sync.was_written():  # a repeated call would find the agent working
        services.ask_agent(actor, change, what)
    return _record(change)
