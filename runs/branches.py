"""A branch as a person reviews it: its tip, the branch that it grew from, and whether it may be merged."""

from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from core.mirror.models import Checkin, Project
from core.web import diffs
from ocxlib.errors import NotFound, OcxError, suppress_lasting
from ocxlib.fossil import checkins
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import post_text
from ocxlib.protocol.constants import LEFT_OUT_TAG, UNNAMED
from ocxlib.protocol.planner import ActivePattern

from . import commits
from .models import Run


@dataclass(frozen=True)
class Branch:
    name: str
    tip: str
    target: str
    """The branch that it grew from, past those of other runs."""
    target_tip: str
    is_merged: bool


def _at(repository: Repository, checkin: str) -> Branch:
    name, (target, target_tip) = checkins.branch_of(repository, checkin), checkins.merge_target(repository, checkin)
    return Branch(name, checkin, target, target_tip, bool(checkins.taken_in_as(repository, target_tip, checkin)))


def is_ours(name: str) -> bool:
    return name.startswith("ocx/")


def change_path(project: str, branch: str) -> str:
    """That of the page of a branch's change. A run links to it before there is one."""
    return f"/projects/{project}/changes/{quote(branch)}/"


def named(repository: Repository, name: str, target: str = "") -> Branch:
    """By default its target is the branch that it grew from."""
    leaves = checkins.leaves(repository, name.strip())
    if not (tip := next(iter(leaves), "") or checkins.tip(repository, name.strip())):
        raise NotFound(f'{repository.path.stem} has no branch "{name[:200]}". Check the project and the name.')
    if (branch := _at(repository, tip)).name != name.strip():
        if not checkins.is_git_branch(repository, name.strip()):
            raise NotFound(f'"{name[:200]}" is a tag on the branch {branch.name}. Name the branch.')
        branch = replace(branch, name=name.strip())
    if target in ("", branch.target):
        return branch
    onto = named(repository, target).tip
    return Branch(branch.name, tip, target, onto, bool(checkins.taken_in_as(repository, onto, tip)))


def to_propose(run: Run, result: str) -> Branch | None:
    """The branch on which a run's result opens a change."""
    # A check that makes a check-in must not open a change, whose checks would make another.
    if run.is_attempt or run.job or run.is_for_another_request:
        return None
    with suppress_lasting(), run.project.open() as repository:
        branch = named(repository, checkins.branch_of(repository, result))
        if branch.target not in ("", branch.name) and not branch.is_merged:
            return branch if checkins.leaves(repository, branch.name) else None
    return None


def _last_made(run: Run) -> str:
    so_far = commits.last_checkin(run) if run.author and not run.ended else None
    return so_far.artifact.hash if so_far else (run.ended or {}).get("result", "")


def _of_run(repository: Repository, made: str) -> Branch | None:
    """The branch of a run's last check-in, with what others have added to it since."""
    if not made:
        return None
    own = _at(repository, made)
    later = (each for each in checkins.leaves(repository, own.name) if checkins.contains(repository, each, made))
    tip = next(later, "") or checkins.tip(repository, own.name)
    if own.name == own.target or tip == made or not checkins.contains(repository, tip, made):
        return own
    return replace(own, tip=tip, is_merged=bool(checkins.taken_in_as(repository, own.target_tip, tip)))


def maker_of(project: Project, checkin: str) -> Run | None:
    """Anyone can name a run in a check-in, so its sender must be that run's author."""
    rows = Checkin.objects.filter(artifact__project=project, artifact__hash=checkin)
    name, sender = rows.values_list("run", "artifact__sender").first() or ("", "")
    run = Run.objects.filter(pk=Run.key_of(project.name, name)).first() if name else None
    return run if run and run.author == sender else None


def objection(project: Project, repository: Repository, branch: Branch) -> str:
    """Why it cannot be merged here, apart from conflicts, or nothing."""
    by_hand = f"in a checkout: fossil merge {branch.tip[:10]}"
    if not branch.target or not branch.name:
        return f"Its work began on no branch. Merge it {by_hand}"
    if (holder := checkins.branch_of(repository, branch.target_tip)) != branch.target:
        return (
            f"The branch {branch.target} has no check-in of its own, so a merge here would go to {holder}. "
            f"Merge it in git, or commit to {branch.target} there first."
        )
    if "closed" in checkins.tags(repository, branch.target_tip):
        return f"The branch {branch.target} is closed. Reopen it in Fossil to merge into it."
    if len(checkins.leaves(repository, branch.name)) > 1:
        return f"The branch {branch.name} has forked, so no one check-in holds all of it. Merge its leaves in Fossil."
    if missing := _left_out(project, repository, branch):
        return (
            f"It is incomplete, so it cannot be merged: a run's changes to {missing} were left out. "
            f"Add them to the branch or ask again, or merge what there is {by_hand}"
        )
    return ""


def _left_out(project: Project, repository: Repository, branch: Branch) -> str:
    """What a run changed and could not check in, unless a later check-in has changed those files."""
    brought = checkins.ancestry_beyond(repository, branch.tip, branch.target_tip, -1)
    rows = Checkin.objects.filter(artifact__project=project, artifact__hash__in=brought).order_by("artifact__position")
    by_maker = list(rows.values_list("run", "artifact__hash"))
    for checkin in dict(by_maker).values():  # the last of each run
        if not (run := maker_of(project, checkin)):
            continue
        paths = list(run.whole_ended.get("left_out", ()))
        if paths and UNNAMED not in paths:
            then, now = checkins.tree(repository, checkin), checkins.tree(repository, branch.tip)
            if unchanged := [path for path in paths if then.get(path) == now.get(path)]:
                return "some files" if "withheld" in run.ended else post_text.listed(unchanged)
        elif paths or LEFT_OUT_TAG in checkins.tags(repository, checkin):
            # They are not all named, so only a person can have made the branch whole.
            by_people = (later for maker, later in by_maker if not maker)
            if not any(checkins.contains(repository, later, checkin) for later in by_people):
                return "some files"
    return ""


def review(run: Run, **size: int) -> dict[str, Any]:
    """The context of `runs/_changes.html`."""
    try:
        with run.project.open() as repository:
            if not (branch := _of_run(repository, made := _last_made(run))):
                return {}
            began_at = run.started["checkin"]
            base, tip = began_at, made
            if not branch.is_merged:  # all that Merge would bring, with the work of earlier runs and of people
                base, tip = checkins.common_ancestor(repository, branch.target_tip, branch.tip), branch.tip
            return {
                "branch": branch,
                "diff": diffs.between(run.project, repository, base, tip, **size),
                "objection": "" if branch.is_merged else objection(run.project, repository, branch),
                "has_earlier_work": not checkins.contains(repository, base, began_at),
                "has_later_work": tip != made,
            }
    except OcxError as error:
        return {"diff_error": str(error)}


def last_on(project: Project, thread: str, pattern: str = "", *, rather: str = "") -> Run | None:
    """The last run on a thread that made a check-in, or the run `rather` if that made one."""
    made = Run.objects.filter(project=project, thread=thread, ended__has_key="result")
    made = made.filter(pattern=pattern) if pattern else made
    return (made.filter(hash=rather).first() if rather else None) or made.order_by("-position").first()


def continuation(run: Run | None, pattern: ActivePattern | None, *, unasked: bool = False) -> dict[str, Any]:
    """The fields of a request that continues this run's branch. Empty if there is none that is open.

    A mention continues `unasked`. It takes only open work, since no one chose the checkout.
    """
    if not run or not run.ended or not (settings := pattern and pattern.settings):
        return {}
    with run.project.open() as repository:
        branch = _of_run(repository, _last_made(run))
        if not branch or "closed" in checkins.tags(repository, checkins.tip(repository, branch.name)):
            return {}
    if unasked and (branch.is_merged or settings.checkout is not None):
        return {}
    may_name = is_ours(branch.name) and settings.user and not (settings.limits.branch or settings.limits.no_password)
    return {"checkout": branch.name} | ({"limits": {"branch": branch.name}} if may_name else {})
