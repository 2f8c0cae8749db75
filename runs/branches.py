"""What people do with a run's branch: read its diff, go on from it, and merge it."""

from dataclasses import dataclass
from typing import Any

from ocxweb import folders
from ocxweb.accounts.people import Actor
from ocxweb.errors import OcxError
from ocxweb.fossil import artifacts, checkins, diffs, merging
from ocxweb.fossil.repository import Repository
from ocxweb.mirror import sync
from ocxweb.mirror.models import Project
from ocxweb.protocol.planning import PatternInForce

from . import pushing
from .models import Run

_DIFF_LINES, _FILES = 1500, 200


@dataclass(frozen=True)
class Result:
    checkin: str
    branch: str
    target: str
    """The branch that it grew from, past those of other runs."""
    merged: bool


def _result(repository: Repository, run: Run) -> Result | None:
    so_far = pushing.last_checkin(run) if run.author and not run.ended else None
    if not (name := so_far.artifact.hash if so_far else (run.ended or {}).get("result")):
        return None
    branch = target = checkins.tags(repository, name).get("branch", "")
    ancestor: str | None = name
    main = checkins.main_branch(repository)
    while target != main and (target == branch or target.startswith("ocx/")):
        if not (ancestor := checkins.parent(repository, ancestor or "")):
            break
        target = checkins.tags(repository, ancestor).get("branch", "")
    merged = not checkins.ancestry_beyond(repository, name, checkins.tip(repository, target), 1)
    return Result(name, branch, target, merged)


def review(run: Run, most_lines: int = _DIFF_LINES) -> dict[str, Any]:
    try:
        with run.project.open() as repository:
            if not (result := _result(repository, run)):
                return {}
            base = run.started["checkin"]
            if not result.merged:  # Merge would bring the work of earlier runs along
                base = checkins.common_ancestor(repository, checkins.tip(repository, result.target), result.checkin)
            diff = diffs.between(repository, base, result.checkin, most_lines=most_lines)
    except OcxError as error:
        return {"diff_fault": str(error)}
    return {
        "result": result,
        "diff": diff[:_FILES],
        "diff_count": len(diff),
        "is_wider": base != run.started["checkin"],
    }


def going_on(project: Project, thread: str, pattern: PatternInForce | None, *, unasked: str = "") -> dict[str, Any]:
    """The fields of a request that goes on from the last branch made on this thread. Empty if there is none.

    `unasked` names a pattern that goes on by itself. It takes only its own open work, since no one chose the checkout.
    """
    made = Run.objects.filter(project=project, thread=thread, ended__has_key="result")
    last = (made.filter(pattern=unasked) if unasked else made).order_by("-position").first()
    settings = pattern and pattern.settings
    with project.open() as repository:
        result = _result(repository, last) if last and settings else None
        if not result or not settings or "closed" in checkins.tags(repository, checkins.tip(repository, result.branch)):
            return {}
    if unasked and (result.merged or settings.checkout is not None):
        return {}
    may_name = (
        result.branch.startswith("ocx/")
        and settings.user
        and not (settings.limits.branch or settings.limits.no_password)
    )
    return {"checkout": result.branch} | ({"limits": {"branch": result.branch}} if may_name else {})


def merge(actor: Actor, run: Run) -> None:
    """Only the dashboard calls this: it is no tool."""
    actor.require_developer("merge")
    with actor.project.open() as repository:
        result = _result(repository, run)
        if not result or result.merged:
            raise OcxError(f"Run {run.hash[:10]} has nothing to merge any more. Nothing was changed.")
        if not result.target:
            raise OcxError(f"Its work began on no branch. Merge it in a checkout: fossil merge {result.checkin[:10]}")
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
        date = checkins.date_after(repository, tip, result.checkin)
        is_done = run.ended and result.branch.startswith("ocx/") and checkins.is_leaf(repository, result.checkin)
    comment = f"Merge the changes of run [{run.hash[:10]}] into {result.target}"
    files, parents = tuple(merged.files.values()), (tip, result.checkin)
    tags = (artifacts.Tag("+", "closed", result.checkin),) if is_done else ()
    checkin = artifacts.Checkin(date=date, user=actor.login, comment=comment, files=files, parents=parents, tags=tags)
    sync.write(actor.project, checkin, files=merged.contents)
