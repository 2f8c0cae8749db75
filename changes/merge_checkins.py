"""The check-ins that OCX makes for a change: a merge, a trial of one, and a tree with its conflicts marked."""

from dataclasses import replace

from core.mirror import outbox
from core.mirror.models import Artifact, Checkin, Project
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, checkins, merger
from ocxlib.fossil.artifacts import Tag
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import ASIDE, RUN_TAG, SERVER, State
from runs import branches, commits
from runs.branches import Branch
from runs.models import Run

from . import posts
from .models import Change, Merge


def is_aside(checkin: Checkin) -> bool:
    return checkin.artifact.own and checkin.artifact.sender == SERVER and checkin.branch.startswith(ASIDE)


def _merged(repository: Repository, ours: str, theirs: str, comment: str) -> tuple[artifacts.Checkin, merger.Merged]:
    merged = merger.merge(repository, ours, theirs, paths.inside("fossil"))
    checkin = artifacts.Checkin(
        date=checkins.date_after(repository, ours, theirs),
        user=SERVER,
        comment=commits.escaped(comment),
        files=tuple(merged.files.values()),
        renames=merged.renames,
        parents=(ours, theirs),
    )
    return checkin, merged


def _put_aside(change: Change, checkin: artifacts.Checkin, contents: list[bytes], name: str, parent_on: str) -> str:
    tags = artifacts.onto_branch(name, "*", parent_on)
    tags += [Tag("*", "hidden", "*"), Tag("+", "closed", "*"), *checkin.tags]
    return outbox.add(change.project, replace(checkin, tags=tuple(tags)), key=posts.key(change), files=contents).hash


def trial(repository: Repository, merge: Merge, branch: Branch) -> tuple[str, bool]:
    """The merged result as a check-in, and whether it was queued only now."""
    name = f"{ASIDE}{merge.hash[:10]}-{branch.target_tip[:10]}"
    found = checkins.tip(repository, name)
    is_ours = Artifact.objects.filter(project=merge.project_id, hash=found, own=True, sender=SERVER).exists()
    # Any developer can put that name on another trial, which has passed.
    if is_ours and checkins.parents(repository, found) == (branch.target_tip, branch.tip):
        return found, False
    comment = f"Try {branch.name} merged into {branch.target}"
    checkin, merged = _merged(repository, branch.target_tip, branch.tip, comment)
    return _put_aside(merge.change, checkin, merged.contents, name, branch.target), True


def with_marks(repository: Repository, change: Change, branch: Branch, agent: Run) -> str:
    """Queues the target merged into the branch. The agent's check-in will have this one's parents, and not it."""
    comment = f"Merge {branch.target} into {branch.name}, for its agent to finish"
    checkin, merged = _merged(repository, branch.tip, branch.target_tip, comment)
    files = tuple(merger.marked(merged).values())
    checkin = replace(checkin, files=files, tags=(Tag("+", RUN_TAG, "*", agent.hash),))  # it is an agent's code
    name = f"{ASIDE}{branch.tip[:10]}-{branch.target_tip[:10]}"
    return _put_aside(change, checkin, merged.contents, name, branch.name)


def for_landing(repository: Repository, merge: Merge, branch: Branch) -> tuple[artifacts.Checkin, list[bytes]]:
    project = merge.project
    checkins.sizes(repository, checkins.files(repository, branch.tip))  # raises if one was shunned meanwhile
    run = branches.maker_of(project, branch.tip)
    what = f"the changes of run [{run.hash[:10]}]" if run else branch.name
    override = f", overriding the check {', '.join(merge.override)}" if merge.override else ""
    checkin, merged = _merged(repository, branch.target_tip, branch.tip, f"Merge {what} into {branch.target}{override}")
    if merged.conflicts:
        raise OcxError(f"It conflicts with {branch.target}. Resolve that, and merge again.")
    date = checkins.date_after(repository, branch.tip, checkins.tip(repository, branch.target))
    tags = (Tag("+", "closed", branch.tip),) if _is_finished(project, branch) else ()
    return replace(checkin, user=merge.asker, date=date, tags=tags), merged.contents


def _is_finished(project: Project, branch: Branch) -> bool:
    """A branch that OCX made is closed by its merge, unless a run may still push to it."""
    running = Run.objects.filter(project=project, state=State.RUNNING)
    return branches.is_ours(branch.name) and not any(run.author and run.branch == branch.name for run in running)


def taking_in(repository: Repository, branch: Branch) -> str:
    """The target's first check-in that has the branch's tip among its ancestors."""
    tip = checkins.taken_in_as(repository, branch.target_tip, branch.tip) or branch.tip
    later = set(checkins.with_descendants(repository, [tip]))
    if checkins.branch_of(repository, tip) != branch.target:  # or git may have fast-forwarded to the tip itself
        later.discard(tip)
    found = branch.target_tip
    while (before := checkins.parent(repository, found)) in later and before:
        found = before
    return found
