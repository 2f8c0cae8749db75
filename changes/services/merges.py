"""Ask for a merge."""

from collections.abc import Collection

from changes import merge_queue, refusals, targets
from changes.models import CLOSED, OPEN, QUEUED, Change, Merge
from changes.status import Status
from core.accounts.people import Actor
from core.mirror import lookup, sync
from core.mirror.conversation import Topic
from ocxlib.errors import OcxError
from ocxlib.protocol import change_messages as messages
from ocxlib.protocol.constants import SERVER

from . import finders, posting, proposals


def merge(
    actor: Actor,
    branch: str | Change,
    checkin: str,
    onto: str = "",
    override: Collection[str] = (),
    close_ticket: str = "",
    into: str = "",
) -> Merge:
    """Raises if it is held at once. It is no tool: only the dashboard and the server's terminal call it.

    `checkin` and `onto` are the tips of the two branches as the person saw them, whole or as prefixes. `into` is the
    target's name as they saw it.
    """
    actor.require_developer("merge")
    branch = branch if isinstance(branch, Change) else finders.branch_or_change(actor, branch)
    project, name = actor.project, branch.branch if isinstance(branch, Change) else branch
    if not lookup.hash_in(checkin):
        raise OcxError("A merge names the check-in that you reviewed. Give four or more digits of its hash.")
    given = {
        "onto": lookup.checkin_in(project, onto) or onto.strip() or None,
        "override": list(override) or None,
        "ticket": finders.ticket(actor, close_ticket),
    }
    message = posting.read(messages.Merge, branch=name, checkin=lookup.checkin_in(project, checkin), **given)
    sync.catch_up(project)
    change = Change.objects.latest_of(project, name)
    if isinstance(branch, Change):  # its page merges that one, and no later change of its branch
        branch.refresh_from_db()
        refusals.check_state(message, branch)
    if change and change.state == CLOSED:
        refusals.check_state(message, change)
    if not change or change.state != OPEN:
        with project.open() as repository:
            found = targets.branch_for(project, repository, name)
        change = Change(project=project, key="", branch=name, target=found.target, tip=found.tip)
    if into not in ("", change.target):
        raise OcxError(f"This change is now for {change.target}, so nothing was changed. Look at it, and merge again.")
    status = Status(change)
    wanted = Merge(
        checkin=message.checkin, onto=message.onto or "", override=message.override, ticket=message.ticket or ""
    )
    merge_queue.check(actor, status, wanted)
    if queued := change.merges.filter(state=QUEUED).first():
        return queued
    if not change.hash:
        author = status.checkins[-1].artifact.sender if status.checkins else ""
        proposal = posting.read(messages.Propose, branch=name, text="", author=author or None)
        change = proposals.open_change(actor, proposal, SERVER, Topic("", on_ticket=False), "")
    message = posting.read(messages.Merge, **message.fields() | {"checkin": status.tip})
    made = posting.written(Merge, actor, posting.send(actor, change, message))
    if made.note:
        raise OcxError(made.note)
    return made
