"""Review a change, and deal with its comments."""

from collections.abc import Iterable, Mapping
from typing import Any

from changes import refusals, suggestions
from changes.models import Change, Comment, Review
from changes.status import Status
from core.accounts.people import Actor
from core.mirror import lookup, sync
from ocxlib.protocol import change_messages as messages
from ocxlib.protocol import message_finder

from . import posting


def review(
    actor: Actor, change: Change, checkin: str, verdict: str, text: str = "", comments: Iterable[Mapping[str, Any]] = ()
) -> Review:
    listed = [
        {
            name: message_finder.normalized(value)
            if name in ("text", "suggestion") and isinstance(value, str)
            else value
            for name, value in each.items()
        }
        for each in comments
    ]
    for each in listed:
        if isinstance(path := each.get("file"), str):
            each["file"] = path.removeprefix("./")
    fields = {
        "checkin": lookup.checkin_in(actor.project, checkin) or checkin,
        "verdict": verdict,
        "text": posting.typed(text),
    }
    message = posting.read(messages.Review, branch=change.branch, **fields, comments=listed or None)
    sync.catch_up(actor.project)
    whole = {"checkin": refusals.checkin(actor.project, message.checkin)}
    if any(each.side == "old" for each in message.comments):
        whole["base"] = Status(change).base or ""
    message = posting.read(messages.Review, **message.fields() | whole)
    return posting.written(Review, actor, posting.send(actor, change, message))


def reply(actor: Actor, change: Change, comment_key: str, text: str, resolve: bool = False) -> None:
    comment = _comment(change, comment_key)
    message = posting.read(
        messages.Reply, branch=change.branch, comment=comment.key, text=posting.typed(text), resolve=resolve or None
    )
    posting.send(actor, change, message, to=_under(change, comment.review))


def resolve(actor: Actor, change: Change, comment_key: str, resolved: bool = True, checkin: str | None = None) -> None:
    comment = _comment(change, comment_key)
    message = posting.read(
        messages.Resolve, branch=change.branch, comment=comment.key, resolved=resolved, checkin=checkin
    )
    posting.send(actor, change, message, to=_under(change, comment.review))


def _comment(change: Change, key: str) -> Comment:
    sync.catch_up(change.project)
    return refusals.comment(change, key)


def _under(change: Change, review: Review) -> str:
    """A review may have been posted on another thread."""
    return review.hash if change.topic.rows(change.project).filter(artifact__hash=review.hash).exists() else ""


def apply_suggestion(actor: Actor, change: Change, comment_key: str) -> str:
    actor.require_developer("apply a suggestion")
    posting.check_may_write(actor, change.topic)
    made = suggestions.apply(actor, change, _comment(change, comment_key))
    resolve(actor, change, comment_key, checkin=made)
    return made
