"""Turn a parsed artifact into rows."""

from collections.abc import Iterator
from typing import Any

from ocxlib.fossil import artifacts, git_ids
from ocxlib.protocol import message_finder, pages
from ocxlib.protocol.constants import RUN_TAG, SERVER
from ocxlib.protocol.strict_json import cleaned

from . import models

KINDS: dict[type[artifacts.Artifact], str] = {
    artifacts.ForumPost: "post",
    artifacts.TicketChange: "ticket_change",
    artifacts.WikiPage: "wiki",
    artifacts.Checkin: "checkin",
    artifacts.Technote: "technote",
    artifacts.Attachment: "attachment",
    artifacts.Control: "control",
}
_COMMENT_FIELDS = ("icomment", "+icomment", "+comment", "comment")
_ABOUT_THE_COMMENT = ("icomment", "+icomment", "login", "username", "mimetype")


def may_hold_message(parsed: artifacts.Artifact) -> bool:
    match parsed:
        case artifacts.ForumPost(parent=parent, previous=previous) if parent or previous:
            return True  # any reply to an agent's answer is a mention, and an edit may delete a review
        case artifacts.ForumPost():
            return message_finder.worth_searching(parsed.text) or bool(message_finder.mention(parsed.text[:300]))
        case artifacts.TicketChange():
            return message_finder.worth_searching(text := _comment(parsed)) or bool(message_finder.mention(text[:300]))
        case artifacts.WikiPage():
            return bool(pages.key(parsed.name))
    return False


def may_start_runs(parsed: artifacts.Artifact) -> bool:
    """A check-in, or a tag that is added to one. A rebuild does not read them again."""
    if isinstance(parsed, artifacts.Control):
        added = (tag.name for tag in parsed.tags if tag.sign == "+")
        return parsed.user != SERVER and any(name.startswith("sym-") or name == git_ids.NEW_TIP for name in added)
    return isinstance(parsed, artifacts.Checkin)


def may_be_heard(parsed: artifacts.Artifact) -> bool:
    """Any post may reach a session as its input."""
    return isinstance(parsed, artifacts.ForumPost | artifacts.TicketChange) or may_hold_message(parsed)


def rows(artifact: models.Artifact, parsed: artifacts.Artifact) -> Iterator[models.Mirrored]:
    def row(model: type[models.Mirrored], *same: str, **other: Any) -> models.Mirrored:
        values = {name: getattr(parsed, name) for name in same} | other
        return model(project_id=artifact.project_id, **{"artifact": artifact, **cleaned(values)})

    match parsed:
        case artifacts.ForumPost():
            thread = parsed.root or artifact.hash
            yield row(models.Post, "parent", "previous", "title", "mimetype", "text", thread=thread)
        case artifacts.TicketChange():
            # Fossil hides the private_ fields from most readers, and OCX has no use for them.
            fields = {
                name: value
                for name, value in parsed.fields.items()
                if name not in _ABOUT_THE_COMMENT and not name.lstrip("+").startswith("private_")
            }
            mimetype = parsed.fields.get("mimetype", "")
            yield row(models.TicketChange, "ticket", fields=fields, mimetype=mimetype, text=_comment(parsed))
        case artifacts.WikiPage():
            yield row(models.WikiVersion, "name", "previous", "mimetype", "text", key=pages.key(parsed.name))
        case artifacts.Checkin():
            run = next((tag.value[:64] for tag in parsed.tags if tag.name == RUN_TAG), "")
            yield row(models.Checkin, "comment", parents=list(parsed.parents), tags=[], run=run)
        case artifacts.Technote():
            yield row(models.Technote, "previous", "shown_at", "comment", "mimetype", "text", uuid=parsed.id)
        case artifacts.Attachment():
            yield row(models.Attachment, "target", "filename", "content", "comment")
        case artifacts.Control():
            yield from (row(models.Tag, **tag._asdict()) for tag in parsed.tags)


def _comment(change: artifacts.TicketChange) -> str:
    return next((change.fields[name] for name in _COMMENT_FIELDS if change.fields.get(name)), "")
