"""The tags by which an update tells runs and changes what has happened in the source."""

from collections.abc import Mapping

from ocxlib.fossil import checkins, git_ids
from ocxlib.fossil.artifacts import Tag
from ocxlib.fossil.repository import Repository

from .branches import Plan


def former_tips(plan: Plan, repository: Repository, before: Mapping[str, str]) -> list[Tag]:
    """Marks the tips that Fossil's branches will not tell of, so that their changes can be found merged."""
    remaining, bases, tips = set(map(plan.branch_of, plan.entries.values())), dict[str, str](), {}
    for entry in plan.entries.values():
        if entry.branch not in remaining:
            bases.setdefault(entry.branch, next(iter(entry.parents), ""))
            tips[entry.branch] = entry.hash
    former_main = repository.setting(git_ids.FORMER_MAIN)  # its changes must move, even if it stays here
    for ref, commit in before.items():
        kind, _, name = ref.partition("/")
        now, tip = plan.upstream.heads.get(name), plan.known.get(commit)
        has_left = not now or (now != commit and name not in remaining)
        if kind == "heads" and has_left and tip and (plan.branch_of(tip) != name or name == former_main):
            tips.setdefault(name, tip.hash)
    marks = []
    for name, last in tips.items():
        tag = git_ids.FORMER_TIP + name
        marks.append(Tag("+", tag, last, bases.get(name) or checkins.tags(repository, last).get(tag, "")))
    return marks


def copies(plan: Plan, repository: Repository) -> list[Tag]:
    sql = """SELECT (SELECT uuid FROM blob WHERE rid = x.rid) FROM tag t CROSS JOIN tagxref x USING (tagid)
             WHERE t.tagname = ?"""
    marked = {name for (name,) in repository.query(sql, git_ids.COPY)}
    return [Tag("+", git_ids.COPY, name, copy) for name, copy in plan.copies.items() if name not in marked]


def news(plan: Plan, repository: Repository, before: Mapping[str, str]) -> list[Tag]:
    """Marks the tips and the tags that differ from those `before`, so that they start runs."""
    marks, left = set(), set()
    for name, label in plan.labels.items():
        commit, earlier = plan.upstream.heads[name], before.get(f"heads/{name}", "")
        if commit == earlier:
            continue
        entry, move = plan.imported.get(commit), f"{label} {earlier}".strip()
        # An update that was cut off may have marked it already.
        if entry and plan.branch_of(entry) == label and _new_tip(repository, entry.hash) != move:
            marks.add(Tag("+", git_ids.NEW_TIP, entry.hash, move))
        if earlier in plan.imported:
            left.add(plan.imported[earlier].hash)
    # The tip that a branch has left loses its mark, so that the same move counts again after a step back.
    left -= {mark.target for mark in marks}
    marks |= {Tag("-", git_ids.NEW_TIP, name) for name in left if _new_tip(repository, name) is not None}
    clashing = plan.clashing_tags
    for name, commit in plan.upstream.tags.items():
        if before.get(f"tags/{name}") != commit and commit in plan.known and name not in clashing:
            marks.add(Tag("+", git_ids.NEW_TAG, plan.known[commit].hash))
    return list(marks)


def _new_tip(repository: Repository, checkin: str) -> str | None:
    return checkins.tags(repository, checkin).get(git_ids.NEW_TIP)
