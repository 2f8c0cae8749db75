"""Which git refs a project has, under names that git allows."""

from ocxlib.fossil.checkins import AS_BRANCH, is_put_aside
from ocxlib.fossil.git_ids import DROPPED, TAGGED, git_name
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import SERVER
from runs.branches import is_ours

from .history import Entry

REVISION = 2
"""Raise it when `refs` changes, so that refs which are stored already are made again."""


def refs(repository: Repository, main: str, served: list[Entry], hidden: set[str]) -> tuple[str, dict[str, str]]:
    """HEAD's ref, and the check-in of each ref."""
    by_age = {each.hash: each for each in sorted(served, key=lambda each: each.seconds)}
    # The import made those two kinds up, for commits that were on no branch in git.
    on_branch = [each for each in by_age.values() if not (each.commit and each.branch.startswith((DROPPED, TAGGED)))]
    heads = {each.branch: each.hash for each in on_branch if each.branch}
    followed = {(parent, each.branch) for each in served for parent in each.parents}
    closed = {name for _, name, _ in _tags(repository, "closed", hidden)}
    for each in on_branch:
        if (each.hash, each.branch) not in followed and each.hash not in closed and heads.get(each.branch) != each.hash:
            heads[f"{each.branch}-fork-{each.hash[:10]}"] = each.hash
    tags: dict[str, str] = {}
    named = [row for row in _tags(repository, "sym-?*", hidden) if row[1] in by_age]
    for tag, name, value in sorted(named, key=lambda row: -by_age[row[1]].seconds):
        found = heads if value == AS_BRANCH else tags
        if by_age[name].seconds > by_age[found.setdefault(tag := tag.removeprefix("sym-"), name)].seconds:
            found[tag] = name
    heads = {name: tip for name, tip in heads.items() if not (is_ours(name) and is_put_aside(repository, tip))}
    return f"refs/heads/{git_name(main)}", _under("refs/heads", heads, main) | _under("refs/tags", tags, "")


def _tags(repository: Repository, glob: str, hidden: set[str]) -> list[tuple[str, str, str]]:
    """Without OCX's marks of a run's outcome: they move, and git expects a tag to stay."""
    sql = """SELECT t.tagname, (SELECT uuid FROM blob WHERE rid = x.rid), x.value,
               (SELECT uuid FROM blob WHERE rid = x.srcid)
             FROM tag t CROSS JOIN tagxref x USING (tagid) WHERE t.tagname GLOB ? AND x.tagtype = 1
               AND NOT EXISTS (SELECT 1 FROM event WHERE objid = x.srcid AND user = ?)"""
    return [(tag, on, value) for tag, on, value, source in repository.query(sql, glob, SERVER) if source not in hidden]


def _under(prefix: str, targets: dict[str, str], first: str) -> dict[str, str]:
    """Git cannot have both `a` and `a/b`, so the longer becomes `a_b`. Names that need no change go first."""
    found: dict[str, str] = {}
    folders: set[str] = set()
    for name in sorted(targets, key=lambda name: (name != first, git_name(name) != name, name)):
        ref = git_name(name)
        if any(each in found for each in _folders(ref)):
            ref = ref.replace("/", "_")
        while ref in found or ref in folders:
            ref += "_"
        found[ref] = targets[name]
        folders.update(_folders(ref))
    return {f"{prefix}/{ref}": target for ref, target in found.items()}


def _folders(ref: str) -> list[str]:
    return [ref[:at] for at, character in enumerate(ref) if character == "/"]
