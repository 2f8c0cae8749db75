"""The messages about releases, and which release an `accept` or a `rollback` may serve."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator

from .constants import INSTALLED, REASON_CHARACTERS, Kind, Outcome, State
from .planner import Refusal
from .schemas import Checkout, Hash, Name, Schema, must, without

AppName = Annotated[Name, without("app/")]
Reason = Annotated[
    str,
    AfterValidator(str.strip),
    must(lambda text: 0 < len(text) <= REASON_CHARACTERS, f"must have 1 to {REASON_CHARACTERS:,} characters"),
]


class Stage(Schema):
    kind: ClassVar = Kind.STAGE

    app: AppName
    """The app's name."""
    checkout: Annotated[Checkout, must(bool, "must name a branch, a tag or a hash")] | None = None
    """A branch, a tag or a hash. By default the main branch."""


class _Switch(Schema):
    app: AppName
    """The app's name."""
    replaces: Hash | None = None
    """The release that is served now, or `null` if there is none."""

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"replaces": self.replaces}


class Accept(_Switch):
    kind: ClassVar = Kind.ACCEPT

    release: Hash
    """The release to serve."""
    branch: str | None = None
    """The branch that the person confirmed, if the app is not released from it."""


class Rollback(_Switch):
    kind: ClassVar = Kind.ROLLBACK

    release: Hash | None = None
    """Any release that was accepted. By default the one before."""
    reason: Reason | None = None
    """Why, in the person's words."""
    restore: Hash | None = None
    """A snapshot of the app's data to restore. With it, `release` may be the one that is served now."""


class Reject(Schema):
    kind: ClassVar = Kind.REJECT

    app: AppName
    """The app's name."""
    release: Hash
    """The release that is never to be served."""
    reason: Reason
    """Why, in the person's words."""


class Exec(Schema):
    kind: ClassVar = Kind.EXEC

    app: AppName
    """The app's name."""
    release: Hash
    """The release in which the command runs."""
    command: str
    """The command, as a shell would read it."""


class _Answer(Schema):
    request: Hash
    """The request that this answers."""
    first: Hash | None = None
    """Only in a shunned answer's copy: the id that it had."""
    position: int | None = None
    """Likewise: its position in the app's history."""


class Staged(_Answer):
    kind: ClassVar = Kind.STAGED

    app: Name
    """The app's name."""
    checkin: Hash
    """The check-in that was built."""
    archive: Hash
    """The SHA-256 of the release's files, as one tar file."""
    app_version: Hash
    """The version of the app's page that the release keeps."""
    run: Hash | None = None
    """The build's run."""
    checks: list[Hash] = []
    """The checks' runs."""


class Served(_Answer):
    kind: ClassVar = Kind.SERVED

    app: Name
    """The app's name."""
    release: Hash
    """The release that is now served."""


class Rejected(_Answer):
    kind: ClassVar = Kind.REJECTED

    app: Name
    """The app's name."""
    release: Hash
    """The release that can no longer be served."""


class Declined(_Answer):
    kind: ClassVar = Kind.DECLINED

    note: str
    """Why, and what to do."""


Asking = Stage | Accept | Rollback | Reject
Answer = Staged | Served | Rejected | Declined
ASKING: dict[str, type[Asking]] = {shape.kind: shape for shape in (Stage, Accept, Rollback, Reject)}
ANSWERS: dict[str, type[Answer]] = {shape.kind: shape for shape in (Staged, Served, Rejected, Declined)}


@dataclass(frozen=True)
class Switched:
    """One `served`, with the kind of its request."""

    kind: str
    release: str


def one_before(history: Sequence[Switched], rejected: Collection[str] = ()) -> str | None:
    """Where a rollback goes by default. A second one goes further back, never forward to what was withdrawn."""
    trail: list[str] = []
    for each in history:
        if each.kind == Kind.ROLLBACK and each.release in trail:
            del trail[trail.index(each.release) :]
        trail = [release for release in trail if release != each.release] + [each.release]
    return next((release for release in reversed(trail[:-1]) if release not in rejected), None)


def target(message: Accept | Rollback, history: Sequence[Switched]) -> str:
    """The release to serve. `history` is the app's, oldest first."""
    current = history[-1].release if history else None
    if message.replaces not in (current, None if current == INSTALLED else current):
        raise Refusal(
            f"It would replace {_named(message.replaces)}, but {_named(current)} is served now. "
            "Look at what is served, and decide again."
        )
    release = message.release or one_before(history)
    if not release:
        raise Refusal("No release was accepted before this one, so there is none to go back to. Stage another.")
    if release == current and not (isinstance(message, Rollback) and message.restore):
        raise Refusal(f"{_named(release).capitalize()} is already served, so nothing was changed.")
    if isinstance(message, Rollback) and release not in {each.release for each in history}:
        raise Refusal(f"Release {release[:10]} was never accepted, so it is none to go back to. Accept it instead.")
    return release


def checks_objection(checks: Mapping[str, str]) -> str:
    """Why these checks block an accept, or nothing. It takes each one's outcome or state, by its name."""
    unfinished = [name for name, status in checks.items() if status in (State.WAITING, State.RUNNING)]
    failed = [name for name, status in checks.items() if status != Outcome.SUCCEEDED and name not in unfinished]
    if failed:
        return f"The check {', '.join(failed)} did not pass. Fix the cause, and stage again."
    return f"The check {', '.join(unfinished)} has not finished. Accept once it has passed." if unfinished else ""


def _named(release: str | None) -> str:
    return "the installed version" if release == INSTALLED else f"release {release[:10]}" if release else "nothing"
