"""Run a change's checks, and ask its agent to fix what holds it."""

from typing import Literal

from changes import checks, controller, posts, rounds
from changes.models import OPEN, Change
from changes.status import Status
from core.accounts.people import Actor
from core.mirror import lookup, sync, transactions
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol.gate import CheckState
from runs import services as run_services
from runs.models import Run

_TO_RUN_AGAIN = (CheckState.FAILED, CheckState.BROKEN)


def _open_status(change: Change) -> Status:
    change.refresh_from_db()
    if change.state != OPEN:
        raise OcxError(f"The change on {change.branch} is {change.state}. Nothing was done.")
    return Status(change)


def to_run_again(status: Status) -> list[str]:
    again = (each for each in status.checks if each.state in _TO_RUN_AGAIN and each.run)
    return [each.name for each in again if each.required or checks.is_safe_to_repeat(each)]


def to_start(status: Status) -> list[Run]:
    return [each.run for each in status.checks + status.merge_checks if each.run and each.needs_go]


def run_checks(actor: Actor, change: Change, checkin: str) -> None:
    """Asks again for the checks that did not pass, and gives the go to those that already wait for it.

    `checkin` is the tip as the person saw it, so that their go is for no other code.
    """
    actor.require_developer("run a change's checks")
    if not (seen := lookup.hash_in(checkin)):
        raise OcxError("Name the check-in that you have read, by four or more digits of its hash.")
    with controller.turn(actor.project):
        status = _open_status(change)
        if not status.tip.startswith(seen):
            raise OcxError(f"The branch {change.branch} has moved. Read what is new, and then run its checks.")
        if not ((again := to_run_again(status)) or to_start(status)):
            raise OcxError("No check has failed or waits for a go. Nothing was done.")
        with transactions.of(actor.project):
            checks.ask(change, again, status.tip, is_agents=status.is_agents)
    for run in to_start(status):
        run_services.start(actor, run)


def ask_agent(actor: Actor, change: Change, purpose: Literal["checks", "conflicts"]) -> Run:
    with controller.turn(actor.project):
        status = _open_status(change)
        if not status.agent:
            raise OcxError(f"No agent made {change.branch}. Change it in a checkout.")
        if not rounds.may_ask(status, actor.sender):
            raise NotAllowed(
                f"{actor.login} may not ask for {status.agent.pattern}, or it cannot continue this branch."
            )
        if status.working or posts.is_on_its_way(change):
            raise OcxError("The agent is working on the branch already. Wait until it has ended.")
        if not (status.conflicts if purpose == "conflicts" else status.failed):
            raise OcxError(f"The change has no {'conflict' if purpose == 'conflicts' else 'failed check'} now.")
        with transactions.of(actor.project):
            sync.mark_written(name := rounds.ask(status, purpose, actor.login))
    return run_services.find(actor, name)
