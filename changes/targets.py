"""Where work goes that stands on a branch which has been merged or given up. A merge into that would reach nothing."""

from core.mirror.models import Project
from gitbridge import origin
from ocxlib.fossil import checkins
from ocxlib.fossil.repository import Repository
from runs import branches
from runs.branches import Branch

from .models import CLOSED, MERGED, BranchRule, Change


def is_lasting(project: Project, repository: Repository, name: str) -> bool:
    """Such as `develop`, which takes changes before it is proposed itself. A stack's base takes them later."""
    if name == checkins.main_branch(repository) or BranchRule.of(project, name):
        return True
    own = Change.objects.latest_of(project, name)
    return (
        not own or Change.objects.filter(project=project, state=MERGED, target=name, position__lt=own.position).exists()
    )


def went_into(project: Project, branch: Branch) -> str:
    """The branch into which this one's target has been merged, if that has had no check-in since."""
    ended = Change.objects.latest_of(project, branch.target)
    return ended.target if ended and ended.state == MERGED and ended.tip == branch.target_tip else ""


def renamed_to(repository: Repository, change: Change) -> str:
    """The main branch, if the change names it as it was called before."""
    if change.target != origin.former_main(repository):
        return ""
    main = repository.setting("main-branch")  # an update names it before it has its check-ins
    return main if main not in (change.target, change.branch) and checkins.tip(repository, main) else ""


def _was_meant_for(project: Project, repository: Repository, branch: Branch) -> str:
    """The target of the closed change that this branch replaces. An amended one keeps that one's first check-ins."""
    ended = Change.objects.latest_of(project, branch.target)
    if ended and ended.state == CLOSED and not checkins.contains(repository, branch.tip, branch.target_tip):
        return ended.target
    return ""


def branch_for(project: Project, repository: Repository, name: str, target: str = "") -> Branch:
    """By default its target is the branch that it grew from, or where that one has gone or was to go."""
    branch = branches.named(repository, name, target)
    further = "" if target else went_into(project, branch) or _was_meant_for(project, repository, branch)
    if further in ("", branch.name) or is_lasting(project, repository, branch.target):
        return branch
    return branches.named(repository, name, further) if checkins.tip(repository, further) else branch
