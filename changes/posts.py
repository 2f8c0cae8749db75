"""The posts about a change."""

from core.mirror import outbox
from core.web.pages import public_url
from ocxlib.fossil import artifacts
from ocxlib.protocol import change_messages
from ocxlib.protocol.change_messages import AboutChange, Merged
from ocxlib.protocol.constants import SERVER

from . import targets
from .models import OPEN, Change


def text(change: Change, message: AboutChange) -> str:
    return change_messages.post(message, public_url() + change.get_absolute_url())


def reply(change: Change, message: AboutChange, sender: str, to: str = "") -> artifacts.Artifact:
    return change.topic.reply(to or change.hash, sender, text(change, message))


def is_on_its_way(change: Change) -> bool:
    """Whether Fossil has yet to take something that OCX wrote about it. Until then, nothing more is decided."""
    return outbox.holds(change.project, key(change))


def key(change: Change) -> str:
    return f"change/{change.hash}"


def say(change: Change, message: AboutChange, to: str = "") -> None:
    outbox.add(change.project, reply(change, message, SERVER, to), key=key(change))


def say_merged(change: Change, *, checkin: str, result: str, by: str, request: str | None = None) -> None:
    with change.project.open() as repository:
        has_stacked = Change.objects.filter(project=change.project, state=OPEN, target=change.branch).exists()
        moves = has_stacked and not targets.is_lasting(change.project, repository, change.branch)
    done = {"branch": change.branch, "change": change.hash, "checkin": checkin, "result": result, "by": by}
    say(
        change,
        Merged.read(done | {"request": request, "changes_move_to": change.target if moves else None}),
        to=request or "",
    )
