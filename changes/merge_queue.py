"""Carry out requests to merge, one at a time for each target. Nothing else in OCX merges."""

from core.accounts import audience, people
from core.accounts.people import Actor
from core.mirror import direct_checkins, outbox, sync, transactions
from core.mirror.models import Project, Ticket
from ocxlib.errors import Busy, NotAllowed, NotFound, OcxError
from ocxlib.fossil import artifacts, cards, checkins
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import gate
from ocxlib.protocol.change_messages import Held
from ocxlib.protocol.constants import ASIDE
from ocxlib.protocol.gate import CheckState

from . import checks, merge_checkins, posts
from .models import QUEUED, Merge
from .status import Status


def check(actor: Actor, status: Status, merge: Merge) -> list[str]:
    """Raises if it is held. Returns what it waits for on the branch's tip. `merge` need not be saved."""
    actor.require_developer("merge")
    branch = status.branch
    if not branch.tip.startswith(merge.checkin):
        raise OcxError(
            f"The branch {branch.name} has moved: its tip is {branch.tip[:10]}, and not {merge.checkin[:10]}. "
            "Nothing was changed. Review it as it is now, and merge again."
        )
    decision = status.decide(merge.override)
    if decision.holds:
        raise OcxError(" ".join(decision.holds))
    if not branch.target_tip.startswith(merge.onto):
        raise OcxError(
            f"{branch.target} has moved since you looked, so nothing was changed. Review it, and merge again."
        )
    if unknown := set(merge.override) - {each.name for each in status.checks}:
        raise OcxError(f"No check {min(unknown)} has run on its tip. Override only a check that failed.")
    if merge.ticket and not actor.can("w"):
        raise NotAllowed(f"{actor.login} may not close tickets. Merge without that, or ask for the capability w.")
    if merge.ticket and not Ticket.objects.filter(project=actor.project, uuid=merge.ticket).exists():
        raise NotFound(f"There is no ticket {merge.ticket[:10]}. Check its id.")
    return decision.waits


def advance(project: Project) -> None:
    queued, taken = Merge.objects.filter(project=project, state=QUEUED), set[str]()
    for key in list(queued.values_list("pk", flat=True)):
        with sync.at_rest(project), project.open() as repository:
            if not (merge := queued.filter(pk=key).select_related("change__project", "project").first()):
                continue
            target = merge.change.target
            if posts.is_on_its_way(merge.change) or not _step(repository, merge, is_first=target not in taken):
                taken.add(target)
        sync.catch_up(project)


def _step(repository: Repository, merge: Merge, *, is_first: bool) -> bool:
    """Whether the next may have its turn. One whose tip is still being checked may await a person, so others pass."""
    status = Status(merge.change)
    try:
        if not (merge.result and checkins.contains(repository, status.target_tip, merge.result)):
            if check(people.actor(merge.project, merge.asker), status, merge):
                return True
            if not is_first:
                return False
            if status.target_has_moved and not _passes_merged(repository, merge, status):
                return False
            checkin, contents = merge_checkins.for_landing(repository, merge, status.branch)
            merge.result = cards.name_of(checkin.encode())
            merge.save(update_fields=["result"])
            direct_checkins.add(merge.project, repository, checkin, contents)
    except Busy:
        return False
    except OcxError as error:
        _hold(merge, str(error))
    else:
        _report(merge)
    return True


def _passes_merged(repository: Repository, merge: Merge, status: Status) -> bool:
    """False while that is not known. Raises if it does not."""
    if not (needed := status.needed_on_result(merge.override)):
        return True
    with transactions.of(merge.project):
        trial, is_new = merge_checkins.trial(repository, merge, status.branch)
        on_trial = [] if is_new else checks.on(merge.project, trial, needed)
        found = checks.states(on_trial)
        states = {name: found.get(name, CheckState.MISSING) for name in needed}
        missing = [name for name, state in states.items() if state == CheckState.MISSING]
        # The developer who asked for the merge has given the go.
        checks.ask(merge.change, missing, trial, is_agents=False, cause=merge.hash)
    counting = {name: state for name, state in states.items() if state != CheckState.NEEDS_GO}
    ended = gate.on_result(counting, again="merge again")
    if ended.holds:
        raise OcxError(
            f"Merged with {status.branch.target} at {status.target_tip[:10]}, it does not pass. "
            + " ".join(ended.holds)
        )
    if set(states.values()) != {CheckState.PASSED}:
        return False
    tested = {each.name: checks.tests_of(each) for each in on_trial}
    if lacking := [
        job for each in status.checks if each.name in needed for job in checks.tests_of(each) - tested[each.name]
    ]:
        raise OcxError(
            f"The job {min(lacking)} ran on the tip, and not on the merged result. Merge {status.branch.target} into "
            f'the branch, or have an admin add "{ASIDE}*" to the "branches" of that job\'s pattern.'
        )
    return True


def _hold(merge: Merge, why: str) -> None:
    change = merge.change
    if not audience.may_copy(merge.project, needs="o", to=change.topic.right):  # it may name files
        why = "Its page says why, which some readers here may not read."
    posts.say(change, Held(branch=change.branch, request=merge.hash, note=why), to=merge.hash)


def _report(merge: Merge) -> None:
    with transactions.of(merge.project):
        posts.say_merged(merge.change, checkin=merge.checkin, result=merge.result, by=merge.asker, request=merge.hash)
        if merge.ticket:
            words = f"Closed by the merge [{merge.result[:10]}](/info/{merge.result})."
            fields = {"status": "Closed", "resolution": "Fixed", "icomment": words, "login": merge.asker}
            fields["mimetype"] = artifacts.MARKDOWN
            closing = artifacts.TicketChange(
                date=artifacts.next_date(), user=merge.asker, ticket=merge.ticket, fields=fields
            )
            outbox.add(merge.project, closing)
