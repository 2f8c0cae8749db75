"""A run's life: which messages count, and what OCX must do next.

A request gets at most one launch and exactly one `ended`. A run's state follows from its reports alone.
"""

from dataclasses import dataclass

from .constants import NODE_PREFIX, SERVER, STOP_NOTE_CHARACTERS, Outcome, Role, State
from .messages import AboutRun, Ended, Start, Started, Stop
from .planner import Sender

SUPERSEDED = "Superseded by the newer check-in"
"""How the note of such a stop begins. That of any other begins with who sent it."""


@dataclass(frozen=True)
class RunFacts:
    """What the record says about a run."""

    asker: str
    state: State = State.WAITING
    node: str = ""
    refusal: str = ""
    held: bool = False
    """It is manual, and has had no `start`."""
    stop: str = ""
    """Who stopped it and why, as the note of its `ended`."""
    wait_seconds: int = 0
    for_person: bool = False
    seconds: int = 0
    may_push: bool = False
    is_pipeline: bool = False


@dataclass(frozen=True)
class End:
    outcome: Outcome
    note: str
    limit: str | None = None


@dataclass(frozen=True)
class Offer:
    """A node may claim the run."""


def objection(run: RunFacts, message: AboutRun, sender: Sender) -> str:
    """Why this sender may not send this message about this run, or nothing."""
    match message:
        case Start() if not sender.role.develops:
            return "Only a developer or an admin may start a run."
        case Stop() if sender.is_server:
            return ""
        case Stop() if not sender.role.develops and (sender.login != run.asker or sender.role == Role.STRANGER):
            return "Only the asker, a developer or an admin may stop a run."
        case Started() if not _reports_for(message.node or "", sender):
            return "Only the node that claimed a run may report its start."
        case Ended() if not _reports_for(run.node, sender):
            return "Only the run's node or ocx may report its end."
    return ""


def _reports_for(node: str, sender: Sender) -> bool:
    return sender.role == Role.OWN and sender.login in (SERVER, NODE_PREFIX + node)


def has_effect(run: RunFacts, message: AboutRun) -> bool:
    match message:
        case Start():
            return run.state == State.WAITING and run.held and not run.stop
        case Stop():
            return run.state != State.ENDED and not run.stop
        case Started():
            return run.state == State.WAITING
        case Ended():
            return run.state != State.ENDED


def stop_note(message: Stop, sender: Sender) -> str:
    if message.superseded_by and sender.is_server:
        return f"{SUPERSEDED} {message.superseded_by[:10]} on the same branch, which has a run of its own."
    reason = " ".join(message.note.split())
    if len(reason) > STOP_NOTE_CHARACTERS:
        reason = f"{reason[:STOP_NOTE_CHARACTERS]}... (the rest is in the stop)"
    quoted = f': "{reason}"' if reason else ""
    return f"Stopped by {sender.login}{quoted}. Ask again to start a new run."


def next_act(
    run: RunFacts, *, waited: float, claimed: bool = False, abandoned: str = "", ran: float = 0
) -> End | Offer | None:
    """`abandoned` says why the run's node is no longer to be waited for."""
    if run.state == State.ENDED:
        return None
    if run.state == State.RUNNING and run.for_person:  # no node is there to end it
        if run.stop:
            return End(Outcome.STOPPED, run.stop)
        late = f'Timed out after {run.seconds} s, before it was handed in. An admin can raise "limits.seconds".'
        return End(Outcome.FAILED, late, "seconds") if ran > run.seconds else None
    if run.state == State.RUNNING:
        unsaved = " Changes that it had not pushed are lost." * run.may_push
        note = f"Node {run.node} {abandoned}, so the result is unknown.{unsaved} Check the node, then ask again."
        return End(Outcome.LOST, note) if abandoned else None
    if run.refusal:
        return End(Outcome.REFUSED, run.refusal)
    if run.stop:
        return End(Outcome.STOPPED, run.stop)
    if claimed and not abandoned:
        return None
    if waited > run.wait_seconds:
        cause = "No one started it" if run.held else "No node took it"
        remedy = "Ask again, then start it." if run.held else "Check the Nodes page, then ask again."
        if run.for_person and not run.held:
            cause, remedy = "No one took it", "Ask again, and tell someone who may take it."
        note = f'{cause} within {run.wait_seconds} s, its "limits.wait_seconds". {remedy}'
        return End(Outcome.REFUSED, note, "wait_seconds")
    return None if run.held or run.for_person or run.is_pipeline else Offer()
