"""What people do with a run's branch: read its diff, go on from it, and merge it."""

from dataclasses import dataclass
from typing import Any

from ocxweb import folders
from ocxweb.accounts.people import Actor
from ocxweb.errors import NotAllowed, OcxError
from ocxweb.fossil import artifacts, checkins, diffs, merging
from ocxweb.fossil.repository import Repository
from ocxweb.mirror import sync
from ocxweb.mirror.models import Project
from ocxweb.protocol.planning import PatternInForce

from .models import Run

_DIFF_LINES, _FILES = 1500, 200


@dataclass(frozen=True)
class Result:
    checkin: str
    branch: str
    target: str
    """The branch that it grew from."""
    merged: bool


def _result(repository: Repository, run: Run) -> Result | None:
    if not (name := (run.ended or {}).get("result")):
        return None
    branch = target = checkins.tags(repository, name).get("branch", "")
    ancestor: str | None = name
    while (
        target == branch
        and branch != checkins.main_branch(repository)
        and (ancestor := checkins.parent(repository, ancestor or ""))
    ):
        target = checkins.tags(repository, ancestor).get("branch", "")
    return Result(
        name, branch, target, not checkins.ancestry_beyond(repository, name, checkins.tip(repository, target), 1)
    )


def review(run: Run) -> dict[str, Any]:
    try:
        with run.project.open() as repository:
            result = _result(repository, run)
            diff = (
                diffs.between(repository, run.started["checkin"], result.checkin, most_lines=_DIFF_LINES)
                if result
                else []
            )
    except OcxError as error:
        return {"diff_fault": str(error)}
    return {"result": result, "diff": diff[:_FILES], "diff_count": len(diff)}


def going_on(
    project: Project, thread: str, pattern: PatternInForce | None, *, unmerged_only: bool = False
) -> dict[str, Any]:
    """The fields of a request that goes on from the last branch made on this thread. None if there is none."""
    last = Run.objects.filter(project=project, thread=thread, ended__has_key="result").order_by("-position").first()
    settings = pattern and pattern.settings
    with project.open() as repository:
        result = _result(repository, last) if last and settings else None
    if not result or not settings or (unmerged_only and result.merged):
        return {}
    may_name = (
        result.branch.startswith("ocx/")
        and settings.user
        and not (settings.limits.branch or settings.limits.no_password)
    )
    return {"checkout": result.branch} | ({"limits": {"branch": result.branch}} if may_name else {})


def merge(actor: Actor, run: Run) -> None:
    """Only the dashboard calls this: it is no tool."""
    if not actor.sender.role.develops:
        raise NotAllowed("Only a developer or an admin may merge. An admin can grant the capability to check in.")
    with actor.project.open() as repository:
        result = _result(repository, run)
        if not result or result.merged:
            raise OcxError(f"Run {run.hash[:10]} has nothing to merge any more. Nothing was changed.")
        tip = checkins.resolve(repository, result.target)
        if "closed" in checkins.tags(repository, tip):
            raise OcxError(f"The branch {result.target} is closed, so nothing was changed. Reopen it in Fossil.")
        merged = merging.merge(repository, tip, result.checkin, folders.inside("fossil"))
        if merged.conflicts:
            raise OcxError(
                f"It conflicts with {result.target} in {', '.join(merged.conflicts[:10])}, so nothing was changed. "
                f"Merge it in a checkout, with: fossil merge {result.checkin[:10]}"
            )
        if checkins.resolve(repository, result.target) != tip:
            raise OcxError(f"{result.target} moved meanwhile, so nothing was changed. Press Merge again.")
    comment = f"Merge the changes of run [{run.hash[:10]}] into {result.target}"
    files, parents = tuple(merged.files.values()), (tip, result.checkin)
    checkin = artifacts.Checkin(
        date=artifacts.next_date(), user=actor.login, comment=comment, files=files, parents=parents
    )
    sync.write(actor.project, checkin, files=merged.contents)
