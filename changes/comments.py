"""Where each comment of a change stands in its code now."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from core.mirror.models import Project
from ocxlib.diffs import places
from ocxlib.diffs.hunks import split_lines
from ocxlib.diffs.places import Place
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins

from .models import OPEN, Comment
from .status import Status


@dataclass(frozen=True)
class Placed:
    comment: Comment
    file: str
    line: int | None
    """In the tip, or for the old side in the merge base. None if it is outdated."""
    code: str
    """The line as it was commented on."""
    may_apply: bool


def threads(status: Status) -> list[Placed]:
    comments = list(status.change.comments.select_related("review").prefetch_related("replies"))
    wanted: dict[tuple[str, str], set[Place]] = defaultdict(set)
    for each in comments:
        wanted[each.checkin, each.side].add((each.file, each.line))
    project = status.project
    followed = {
        (old, side): _follow(
            project, project.shun_digest, old, status.tip if side == "new" else status.base or old, frozenset(group)
        )
        for (old, side), group in wanted.items()
    }
    placed = []
    for each in comments:
        now, code = followed[each.checkin, each.side][each.file, each.line]
        may_apply = bool(now) and each.suggestion is not None and not each.resolved_by and status.change.state == OPEN
        placed.append(Placed(each, now[0] if now else each.file, now[1] if now else None, code, may_apply))
    return placed


@lru_cache(256)
def _follow(
    project: Project, shuns: str, old: str, new: str, group: frozenset[Place]
) -> dict[Place, tuple[Place | None, str]]:
    """`shuns` is only for the cache, which must not outlive a shunned file."""
    found: dict[Place, tuple[Place | None, str]] = dict.fromkeys(group, (None, ""))
    with project.open() as repository, suppress(OcxError):  # what was shunned is outdated
        now, tree = places.follow(repository, old, new, group), checkins.tree(repository, old)
        for path, in_file in groupby(sorted(group), key=lambda place: place[0]):
            with suppress(OcxError):
                lines = split_lines(checkins.content(repository, tree[path]))
                for _, line in in_file:
                    found[path, line] = now[path, line], lines[line - 1].decode(errors="replace").rstrip("\r\n")
    return found
