"""Read a project's check-ins. All that an update must know is in their tags, so there are no marks to lose."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, git_ids
from ocxlib.fossil.artifacts import File
from ocxlib.fossil.repository import Repository

AUTHOR, COMMITTER = "git-author", "git-committer"
KEPT = "git-objects"
"""The tag that names the files with those of a commit's objects that do not follow from its check-in."""
UPSTREAM = "upstream/"

_NO_PATH = re.compile(r"(?:\A|/)(?:\.{0,2}|(?i:\.git))(?:/|\Z)|\0")
_DEEPEST = 400
SIGNATURE = re.compile(r"(?:([^<>\n\0]*) )?<([^<>\n\0]*)> (\d{1,11}) [+-](?:0\d|1[0-3]|14(?=00))\d\d", re.ASCII)


def is_path(name: str) -> bool:
    """False for what git refuses to check out."""
    return not _NO_PATH.search(name) and name.count("/") < _DEEPEST


@dataclass
class Entry:
    hash: str
    seconds: float
    branch: str
    begins_branch: bool
    """It has a branch tag of its own, which stops those that come down from its parent."""
    commit: str
    """Its id in git, if it was imported."""
    pushed: str = ""
    """Its id in git, if it came with a `git push`."""
    kept: str = ""
    """The value of its tag KEPT."""
    parents: list[str] = field(default_factory=list)


def entries(repository: Repository) -> dict[str, Entry]:
    """By hash, with parents before their children."""
    tag = "(SELECT {} FROM tagxref WHERE rid = e.objid AND tagtype > 0 AND tagid = (SELECT tagid FROM tag WHERE {}))"
    name = "(SELECT uuid FROM blob WHERE rid = {})"
    with repository.snapshot():
        rows = repository.query(
            f"""SELECT {name.format("e.objid")}, (e.mtime - 2440587.5) * 86400,
                  {tag.format("value", "tagname = 'branch'")}, {tag.format("srcid", "tagname = 'branch'")},
                  {", ".join([tag.format("value", "tagname = ?")] * 3)}
                FROM event e WHERE e.type = 'ci' ORDER BY e.objid""",
            git_ids.IMPORTED,
            git_ids.PUSHED,
            KEPT,
        )
        links = repository.query(f"SELECT {name.format('cid')}, {name.format('pid')} FROM plink ORDER BY isprim DESC")
    found = {
        each: Entry(each, at, branch or "", bool(own), commit or "", pushed or "", kept or "")
        for each, at, branch, own, commit, pushed, kept in rows
    }
    for child, parent in links:
        if child in found:
            found[child].parents.append(parent)
    ordered: dict[str, Entry] = {}
    stack, opened = list(reversed(found)), set()
    while stack:
        if (top := stack[-1]) in opened:
            ordered[stack.pop()] = found[top]
        else:
            opened.add(top)
            stack += [each for each in found[top].parents if each in found and each not in opened]
    return ordered


class Manifests:
    """Neighbouring check-ins share a baseline, which this parses once."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.get = lru_cache(8)(self._parse)
        self.own_files = lru_cache(8)(self._own_files)

    def _parse(self, name: str) -> artifacts.Checkin:
        parsed = artifacts.parse(self._repository.read(name))
        if not isinstance(parsed, artifacts.Checkin):
            raise OcxError(f"Artifact {name} is named as a check-in, and is none. Shun the check-in that names it.")
        return parsed

    def _own_files(self, name: str) -> dict[str, File]:
        return {file.path: file for file in self.get(name).files}

    def files(self, name: str) -> set[File]:
        baseline = self.get(name).baseline
        merged = (self.own_files(baseline) if baseline else {}) | self.own_files(name)
        return {file for file in merged.values() if file.hash}

    def differences(self, parent: str | None, name: str) -> tuple[set[File], set[File]]:
        """The files that only the parent has, and those that only the check-in has."""
        baseline = self.get(name).baseline
        if parent and baseline and baseline in (parent, self.get(parent).baseline):
            # Only what one of the two lists can differ, so a big tree costs no more than a small one.
            base, after = self.own_files(baseline), self.own_files(name)
            before = {} if parent == baseline else self.own_files(parent)
            shared = {path: base[path] for path in before.keys() ^ after.keys() if path in base}
            old, new = ({file for file in (shared | own).values() if file.hash} for own in (before, after))
        else:
            old, new = self.files(parent) if parent else set(), self.files(name)
        return old - new, new - old
