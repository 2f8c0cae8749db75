"""Build a run's check-ins: on its one branch, in its run user's name."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from django.db import transaction

from ocxweb import archives
from ocxweb.errors import Busy, OcxError
from ocxweb.fossil import artifacts, cards, checkins
from ocxweb.fossil.artifacts import File, Tag
from ocxweb.fossil.repository import Repository
from ocxweb.mirror import outbox, sync
from ocxweb.mirror.models import Checkin
from ocxweb.protocol.words import RUN_TAG, default_branch

from . import credentials
from .models import Run

# Wider than OCX's own parser: Fossil's decides, and takes some that ours does not.
_LIKE_AN_ARTIFACT = re.compile(rb"(?:\A|\n)Z [0-9a-fA-F]{32}\s*(?:\Z|-----BEGIN )")
_BAD_NAME = re.compile(r"[\x00-\x1f\x7f\\\ufffe\uffff]|(?:\A|/)(?:\.{0,2}|\.fslckout|_FOSSIL_)(?:/|\Z)")


@dataclass(frozen=True)
class Pushed:
    checkin: Checkin | None
    """The run's last, if it has made any."""
    left_out: dict[str, str]


def last_checkin(run: Run) -> Checkin | None:
    made = Checkin.objects.filter(run=run.hash, project=run.project_id, artifact__sender=run.author).select_related(
        "artifact"
    )
    return made.order_by("-artifact__position").first()


def push(
    run: Run,
    comment: str,
    changed: Mapping[str, tuple[bytes, str]],
    removed: Collection[str],
    held: Mapping[str, str],
    *,
    as_person: bool = False,
) -> Pushed:
    """Takes all that differs from the run's checkout, so sending it again adds nothing. `held` stay as last pushed.

    A person sends only what differs from their last check-in, and it is taken whole or not at all.
    """
    user, base, key = (
        run.person if as_person else credentials.user_of(run),
        run.started.get("checkin"),
        f"push/{run.hash}",
    )
    sync.catch_up(run.project)
    last, left_out = last_checkin(run), dict(held)
    if not base:
        return Pushed(None, left_out)
    parent = last.artifact.hash if last else base
    with run.project.open() as repository:
        before = {file.path: file for file in checkins.files(repository, parent)}
        files = {
            file.path: file
            for file in checkins.files(repository, parent if as_person else base)
            if file.path not in removed
        }
        for path, (content, mode) in changed.items():
            if _BAD_NAME.search(path):
                left_out[path] = "Fossil cannot hold a file of this name."
            elif _LIKE_AN_ARTIFACT.search(content):
                left_out[path] = "It would parse as a Fossil artifact."
            else:
                files[path] = File(path, cards.name_of(content), mode if mode in ("x", "l") else "")
        files = {path: file for path, file in files.items() if path not in left_out}
        files |= {path: before[path] for path in left_out.keys() & before.keys()}
        while clash := archives.path_fault(files):  # a file that was left out has become a folder, or the reverse
            left_out[clash] = "It clashes with a file that was left out."
            del files[next(each for each in files if each.startswith(clash))]
        tags = (Tag("+", RUN_TAG, "*", run.hash), *_branch_tags(repository, run, parent))
        date = checkins.date_after(repository, parent)
    if as_person and left_out:
        raise OcxError(
            " ".join(f"{path[:200]} cannot be checked in. {why}" for path, why in left_out.items())[:1000]
            + " Change that."
        )
    if files != before:
        text = f"{' '.join(comment.split())[:1000]} (run [{run.hash[:10]}])".replace("<", "&lt;")
        checkin = artifacts.Checkin(
            date=date,
            user=user,
            comment=text,
            files=tuple(files.values()),
            parents=(parent,),
            tags=tags,
        )
        with transaction.atomic():
            is_next = not outbox.holds(run.project, key) and last_checkin(run) == last
            if as_person and not is_next:
                raise Busy("Another change of this run is being saved. Save this one again.")
            if is_next:
                contents = [
                    changed[path][0] for path in files.keys() & changed.keys() if files[path] != before.get(path)
                ]
                outbox.add(run.project, checkin, key=key, files=contents)
        sync.catch_up(run.project)
    if outbox.holds(run.project, key):
        raise Busy("Fossil has not taken the check-in yet.")
    return Pushed(last_checkin(run), left_out)


def _branch_tags(repository: Repository, run: Run, parent: str) -> list[Tag]:
    """If others have added to the branch meanwhile, the run gets its own instead of forking theirs."""
    branch, on = run.started["limits"]["branch"], checkins.tags(repository, parent).get("branch", "")
    if on.startswith(default_branch(run.hash)):
        branch = on if checkins.is_leaf(repository, parent) else f"{default_branch(run.hash)}-{parent[:6]}"
    elif checkins.tip(repository, branch) not in ("", parent):
        branch = default_branch(run.hash)
    if branch == on:
        return []
    return [Tag("*", "branch", "*", branch), Tag("*", f"sym-{branch}", "*"), *[Tag("-", f"sym-{on}", "*")] * bool(on)]
