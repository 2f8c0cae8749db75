"""Whether a message about a change can count. The same tests refuse a form, a tool's call and a post."""

from core.accounts.people import RIGHTS
from core.mirror import lookup
from core.mirror.models import Artifact, Project
from ocxlib.diffs.hunks import split_lines
from ocxlib.errors import NotAllowed, NotFound, OcxError
from ocxlib.fossil import checkins, users
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import change_messages, gate
from ocxlib.protocol.change_messages import AboutChange, Close, Merge, Propose, Reopen, Reply, Resolve, Retarget, Review
from ocxlib.protocol.constants import Role
from ocxlib.protocol.planner import Sender
from runs import branches
from runs.branches import Branch

from . import targets
from .models import CLOSED, OPEN, QUEUED, Change, Comment

NOW = 1 << 62
"""As a position: after all that has arrived."""


def check_sender(message: AboutChange, sender: Sender, change: Change | None = None) -> None:
    writers = []
    if change and isinstance(message, Reply | Resolve):
        writers = [change.author, comment(change, message.comment).review.sender]
    if why := gate.objection(message, sender, is_theirs=sender.login in writers):
        raise NotAllowed(f"{why[0].upper()}{why[1:]}. An admin can grant the capability to check in.")


def comment(change: Change, typed: str) -> Comment:
    found = change.comments.filter(key=change_messages.short_comment_id(typed)).select_related("review").first()
    if not found:
        raise NotFound(f'The change on {change.branch} has no comment "{typed[:80]}". Read the change for their ids.')
    return found


def checkin(project: Project, prefix: str, position: int = NOW) -> str:
    rows = Artifact.objects.filter(project=project, kind="checkin", position__lt=position)
    return lookup.by_prefix(rows, "hash", prefix, "check-in").hash


def check_state(message: AboutChange, change: Change | None) -> None:
    """It goes only by earlier messages, and so finds the same in a rebuild. `change` is the branch's latest."""
    name = message.branch
    if isinstance(message, Propose):
        if change and change.state == OPEN:
            raise OcxError(f"The branch {name} has an open change already. Review that one, or close it first.")
    elif not change:
        raise NotFound(f'The branch "{name}" has no change. Check its name, or propose it first.')
    elif isinstance(message, Reopen):
        if change.state != CLOSED:
            raise OcxError(f"The change on {name} is {change.state}, so it cannot be reopened.")
    elif change.state != OPEN and isinstance(message, Review | Close | Merge | Retarget):
        next_step = "Reopen it first." if change.state == CLOSED else "Propose the branch again if it has new work."
        raise OcxError(f"The change on {name} is {change.state}, so it takes no {message.kind}. {next_step}")
    elif isinstance(message, Reply | Resolve):
        comment(change, message.comment)
    elif isinstance(message, Merge) and change.merges.filter(state=QUEUED).exists():
        raise OcxError(f"The branch {name} is in the merge queue already. Wait for the outcome.")


def proposed(project: Project, repository: Repository, message: Propose) -> Branch:
    branch = targets.branch_for(project, repository, message.branch, message.target or "")
    _check_not_closed(repository, branch)
    if branch.target in ("", branch.name):
        raise OcxError(f"The branch {branch.name} grew from no other. Propose another, or name a target.")
    _check_has_work(branch)
    return branch


def check_repository(
    repository: Repository, message: AboutChange, change: Change, sender: Sender, position: int = NOW
) -> None:
    # A reviewer can become the asker of a round, and so reads what the agent was told of the change's thread.
    needs = {"o", *change.topic.right * isinstance(message, Review | Reply | Resolve)}
    if sender.role != Role.OWN and (lacking := needs - users.capabilities(repository, sender.login)):
        raise NotAllowed(
            f"{sender.login} may not read {RIGHTS[min(lacking)]}. An admin can grant the capability {min(lacking)}."
        )
    if isinstance(message, Review) or (isinstance(message, Reopen) and not branches.is_ours(change.branch)):
        target = targets.renamed_to(repository, change) or change.target
        if not checkins.tip(repository, target):
            raise NotFound(f"Its target, {target}, is gone. Propose {change.branch} again, for another.")
        _check_not_closed(repository, branch := branches.named(repository, change.branch, target))
        if isinstance(message, Reopen):
            _check_has_work(branch)
    if isinstance(message, Review):
        named = checkin(change.project, message.checkin, position)
        is_shared = checkins.branch_of(repository, named) != branch.name  # as the tip of a branch from git may be
        later = [] if is_shared else checkins.children_on_branch(repository, named)
        if is_shared and named != branch.tip:
            raise OcxError(f"Check-in {named[:10]} is not on {branch.name}. Review its tip, {branch.tip[:10]}.")
        if Artifact.objects.filter(project=change.project, hash__in=later, position__lt=position).exists():
            raise OcxError(
                f"Check-in {named[:10]} is stale: the branch {branch.name} has moved to {branch.tip[:10]}. "
                "Read what is new, and review that check-in."
            )
        _check_comments(repository, message, named)


def _check_not_closed(repository: Repository, branch: Branch) -> None:
    if not checkins.is_open(repository, branch.name):
        raise OcxError(f"The branch {branch.name} is closed. Reopen it in Fossil first.")


def _check_has_work(branch: Branch) -> None:
    if branch.is_merged:
        raise OcxError(f"The branch {branch.name} is already in {branch.target}, so there is nothing to merge.")


def _check_comments(repository: Repository, review: Review, named: str) -> None:
    if review.verdict == "comment" and not (review.comments or (review.text or "").strip()):
        raise OcxError("The review says nothing. Give it some text or a comment.")
    trees = {"new": checkins.tree(repository, named)} if review.comments else {}
    if any(each.side == "old" for each in review.comments):
        if not review.base or not checkins.contains(repository, named, review.base):
            raise OcxError('A comment on the old side needs "base": the check-in that the diff was against.')
        trees["old"] = checkins.tree(repository, review.base)
    lengths: dict[str, int] = {}
    for number, each in enumerate(review.comments, 1):
        where = f"check-in {(named if each.side == 'new' else review.base or '')[:10]}"
        if not (file := trees[each.side].get(each.file)):
            advice = "Give the path that it had then." if each.side == "old" else "Correct its path."
            raise OcxError(f"Comment {number} is on {each.file[:200]}, which is no file in {where}. {advice}")
        if file.hash not in lengths:
            if b"\0" in (content := repository.read(file.hash)):
                raise OcxError(f"Comment {number} is on {each.file[:200]}, which is binary. Say it in the summary.")
            lengths[file.hash] = len(split_lines(content))
        if each.line > lengths[file.hash]:
            raise OcxError(
                f"Comment {number} is on line {each.line} of {each.file[:200]}, which has {lengths[file.hash]} "
                f"line{'s' * (lengths[file.hash] != 1)} in {where}. Correct its line."
            )
        if each.replacement is not None and each.side == "old":
            raise OcxError(f"Comment {number} suggests a replacement for a removed line. Put it on one that is there.")
        if not each.text.strip() and each.suggestion is None:
            raise OcxError(f"Comment {number} has no text. Write some, or remove it.")
