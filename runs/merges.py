"""Merge a branch into the one that it grew from: exactly the check-in that a person saw, and all of it."""

from core.accounts.people import Actor
from core.mirror import sync
from core.mirror.models import Project
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, cards, checkins, merger
from ocxlib.fossil.artifacts import Tag
from ocxlib.fossil.push import push
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import post_text
from ocxlib.protocol.constants import State

from . import branches, commits
from .branches import Branch
from .models import Run


def merge(actor: Actor, name: str, checkin: str, onto: str = "") -> tuple[Branch, str]:
    """Returns the branch and the new check-in.

    `checkin` and `onto` are the tips of the two branches as the person saw them, whole or as prefixes.
    It is no tool: only the dashboard and the server's terminal call it.
    """
    actor.require_developer("merge")
    project, home = actor.project, paths.inside("fossil")
    # Not through the outbox: a write that waited there could land after the target had moved on.
    with sync.at_rest(project), project.open() as repository:
        branch = branches.named(repository, name)
        _check(project, repository, branch, checkin.strip().lower(), onto.strip().lower())
        merged = merger.merge(repository, branch.target_tip, branch.tip, home)
        if merged.conflicts:
            raise OcxError(
                f"It conflicts with {branch.target} in {post_text.listed(merged.conflicts)}, so nothing was changed. "
                f"Merge it in a checkout, with: fossil merge {branch.tip[:10]}"
            )
        merge = artifacts.Checkin(
            date=checkins.date_after(repository, branch.tip, checkins.tip(repository, branch.target)),
            user=actor.login,
            comment=_comment(project, branch),
            files=tuple(merged.files.values()),
            renames=merged.renames,
            parents=(branch.target_tip, branch.tip),
            tags=(Tag("+", "closed", branch.tip),) if _is_finished(project, branch) else (),
        )
        manifest = merge.encode()
        push(repository, actor.login, [*merged.contents, manifest], home)
        has_forked = len(checkins.children_on_branch(repository, branch.target_tip)) > 1
    made = cards.name_of(manifest)
    if has_forked:
        sync.write(project, _withdrawal(merge, made, branch))
        raise OcxError(f"Someone pushed to {branch.target} at the same moment, so it was not merged. Merge it again.")
    sync.catch_up(project)
    return branch, made


def _check(project: Project, repository: Repository, branch: Branch, checkin: str, onto: str) -> None:
    if len(checkin) < 4:
        raise OcxError("A merge names the check-in that you reviewed. Give four or more digits of its hash.")
    if not branch.tip.startswith(checkin):
        raise OcxError(
            f"The branch {branch.name} has moved: its tip is {branch.tip[:10]}, and not {checkin[:10]}. "
            "Nothing was changed. Review it as it is now, and merge again."
        )
    if branch.is_merged:
        raise OcxError(f"The branch {branch.name} is already in {branch.target}, so there is nothing to merge.")
    if objection := branches.objection(project, repository, branch):
        raise OcxError(objection)
    if not branch.target_tip.startswith(onto):
        raise OcxError(
            f"{branch.target} has moved since you looked, so nothing was changed. Review it, and merge again."
        )
    checkins.sizes(repository, checkins.files(repository, branch.tip))  # raises if a file's content is not there


def _comment(project: Project, branch: Branch) -> str:
    run = branches.maker_of(project, branch.tip)
    what = f"the changes of run [{run.hash[:10]}]" if run else branch.name
    return commits.escaped(f"Merge {what} into {branch.target}")


def _is_finished(project: Project, branch: Branch) -> bool:
    """A branch that OCX made is closed by its merge, unless a run may still push to it."""
    running = Run.objects.filter(project=project, state=State.RUNNING)
    return branch.name.startswith("ocx/") and not any(run.author and run.branch == branch.name for run in running)


def _withdrawal(merge: artifacts.Checkin, name: str, branch: Branch) -> artifacts.Control:
    """A push from a checkout does not take OCX's lock. If one met the merge, the merge leaves the target again."""
    aside = f"withdrawn/{name[:10]}"
    tags = [Tag("*", "branch", name, aside), Tag("*", f"sym-{aside}", name), Tag("-", f"sym-{branch.target}", name)]
    tags += [Tag("+", "closed", name), Tag("+", "hidden", name), *(Tag("-", "closed", branch.tip) for _ in merge.tags)]
    return artifacts.Control(date=artifacts.after(merge.date), user=merge.user, tags=tuple(tags))
