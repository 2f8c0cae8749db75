"""Where a project came from, and what was left out. Both are settings of its repository, and so in each backup."""

import json
from collections.abc import Mapping

from ocxlib.fossil import administration, checkins, git_ids
from ocxlib.fossil.repository import Repository

_NOTES = "ocx-git-notes"
HEAD = "ocx-git-head"
"""The branch that the source's HEAD named at the last import."""
EARLIER_MAIN = "ocx-git-earlier-main"
"""The main branch before the source chose another."""
_TIPS = "ocx-git-tips"
"""The source's branches and tags at the last import, which tell the next one what is new."""
EXACT_SINCE = "ocx-git-exact"
"""When all of its commits got the source's ids. A project that an earlier version imported lacks it."""


def former_main(repository: Repository) -> str:
    """The main branch's earlier name, unless the source has that branch, or a check-in here has begun it anew."""
    name = repository.setting(git_ids.FORMER_MAIN)
    return name if name and not is_begun_anew(repository, name) else ""


def is_begun_anew(repository: Repository, name: str) -> bool:
    sql = """SELECT (SELECT uuid FROM blob WHERE rid = o.rid) FROM tagxref x
             CROSS JOIN tagxref o ON o.rid = x.origid AND o.tagid = x.tagid AND o.srcid = o.rid
             WHERE x.rid = (SELECT rid FROM blob WHERE uuid = ?)
               AND x.tagid = (SELECT tagid FROM tag WHERE tagname = 'branch') AND x.value = ?"""
    first = repository.value(sql, checkins.tip(repository, name), name)
    is_begun_here = first and git_ids.IMPORTED not in checkins.tags(repository, first)
    return bool(is_begun_here and not checkins.former_tip(repository, name, first))


def tips(repository: Repository) -> dict[str, str]:
    """Their commits, by `heads/NAME` and `tags/NAME`."""
    return dict(json.loads(repository.setting(_TIPS) or "{}"))


def save_tips(repository: Repository, heads: Mapping[str, str], tags: Mapping[str, str]) -> None:
    now = {f"{kind}/{name}": to for kind, refs in (("heads", heads), ("tags", tags)) for name, to in refs.items()}
    if now != tips(repository):
        administration.set_setting(repository, _TIPS, json.dumps(now))


def notes(repository: Repository) -> dict[str, str]:
    """By the name of the file or the tag."""
    return dict(json.loads(repository.setting(_NOTES) or "{}"))


def add_notes(repository: Repository, more: Mapping[str, str]) -> None:
    """An empty one removes that name's."""
    before = notes(repository)
    if (after := {name: note for name, note in {**before, **more}.items() if note}) != before:
        administration.set_setting(repository, _NOTES, json.dumps(after))
