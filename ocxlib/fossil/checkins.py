"""Name a check-in, and list its tags and files."""

import json
import re
from collections.abc import Collection
from datetime import datetime

from ocxlib.errors import OcxError

from . import artifacts, git_ids
from .artifacts import Checkin, File
from .cards import NotAnArtifact
from .repository import Missing, Repository

AS_BRANCH, AS_TAG = "git branch", "git tag"
"""The values of the `sym-` tags that an import puts on one check-in, and may take off again."""

_PUBLIC = "e.type = 'ci' AND b.rid NOT IN (SELECT rid FROM private) AND b.uuid NOT IN (SELECT uuid FROM shun)"
_TAGGED = f"""SELECT b.uuid FROM tagxref x CROSS JOIN event e ON e.objid = x.rid CROSS JOIN blob b ON b.rid = x.rid
              WHERE x.tagid = (SELECT tagid FROM tag WHERE tagname = 'sym-' || ?1) AND x.tagtype > 0 AND {_PUBLIC}"""
_HAS_TAG = """EXISTS (SELECT 1 FROM tagxref WHERE rid = b.rid AND tagtype > 0
              AND tagid = (SELECT tagid FROM tag WHERE tagname = '{}') {})"""
_LINE = """{0}(rid) AS (SELECT rid FROM blob WHERE uuid = ?
           UNION SELECT pid FROM {0} CROSS JOIN plink ON cid = {0}.rid)"""


def main_branch(repository: Repository, *, once_there_is: str = "") -> str:
    """Fossil's own import from git keeps `main` without saying so in the setting."""
    names = filter(None, [repository.setting("main-branch"), "trunk", "main", "master"])
    found = (name for name in names if name == once_there_is or repository.value(f"{_TAGGED} LIMIT 1", name))
    return next(found, "trunk")


def resolve(repository: Repository, name: str | None = None) -> str:
    """The hash of the check-in that a branch, a tag, or the start of a hash or of git's id names.

    By default it is the main branch's.
    """
    name = name or main_branch(repository)
    tagged = set(spellings(repository, name).values())
    found = sorted(tagged | _beginning_with(repository, name.lower())) or _with_git_id(repository, name.lower())
    if not found:
        raise OcxError(f'The checkout "{name}" names no branch, tag or check-in. Push it, or correct the name.')
    if len(found) > 1:
        choices = " or ".join(each[:12] for each in found[:4])
        raise OcxError(f'The checkout "{name}" is ambiguous: it may mean {choices}. Give a longer hash.')
    return found[0]


def spellings(repository: Repository, typed: str) -> dict[str, str]:
    """The tips of the branches and tags that a name may mean: its own, or else those so named in git or in any case."""
    if exact := tip(repository, typed):
        return {typed: exact}
    # Git's name has `_` for each character that it forbids, and that is a wildcard here.
    alike = repository.query("SELECT substr(tagname, 5) FROM tag WHERE tagname LIKE 'sym-' || ?", typed[:1000])
    meant = (name for (name,) in alike if typed.lower() in (name.lower(), git_ids.git_name(name).lower()))
    return {name: found for name in meant if (found := tip(repository, name))}


def tip(repository: Repository, tag: str) -> str:
    # Only the newest is checked, unless it is hidden: a long branch has many.
    newest = """SELECT rid FROM tagxref WHERE tagid = (SELECT tagid FROM tag WHERE tagname = 'sym-' || ?1)
                AND tagtype > 0 ORDER BY (SELECT mtime FROM event WHERE objid = rid) DESC LIMIT 1"""
    found = repository.value(f"{_TAGGED} AND x.rid = ({newest})", tag)
    return found or repository.value(f"{_TAGGED} ORDER BY e.mtime DESC LIMIT 1", tag) or ""


def _beginning_with(repository: Repository, prefix: str) -> set[str]:
    if not re.fullmatch(r"[0-9a-f]{4,64}", prefix):
        return set()
    sql = f"""SELECT b.uuid FROM blob b CROSS JOIN event e ON e.objid = b.rid
              WHERE b.uuid >= ?1 AND b.uuid < ?1 || 'g' AND {_PUBLIC}"""
    return {name for (name,) in repository.query(sql, prefix)}


def _with_git_id(repository: Repository, prefix: str) -> list[str]:
    return sorted(each for each in git_ids.checkins_beginning(repository, prefix) if _beginning_with(repository, each))


def with_descendants(repository: Repository, names: Collection[str]) -> list[str]:
    sql = """WITH RECURSIVE line(rid) AS (
               SELECT b.rid FROM json_each(?) k CROSS JOIN blob b ON b.uuid = k.value
               UNION SELECT cid FROM line CROSS JOIN plink ON pid = line.rid)
             SELECT (SELECT uuid FROM blob WHERE rid = line.rid) FROM line"""
    return [name for (name,) in repository.query(sql, json.dumps(list(names)))]


def tags(repository: Repository, name: str) -> dict[str, str]:
    """The tags that hold for a check-in now, the propagated ones too."""
    sql = """SELECT (SELECT tagname FROM tag WHERE tagid = x.tagid), coalesce(value, '') FROM tagxref x
             WHERE rid = (SELECT rid FROM blob WHERE uuid = ?) AND tagtype > 0"""
    return dict(repository.query(sql, name))


def tag_sources(repository: Repository, name: str) -> dict[str, str]:
    """Its symbolic tags, each with the artifact that added it. A branch's name is none, whether Fossil's or git's."""
    sql = """SELECT substr(tagname, 5), (SELECT uuid FROM blob WHERE rid = x.srcid)
             FROM tagxref x CROSS JOIN tag t ON t.tagid = x.tagid WHERE rid = (SELECT rid FROM blob WHERE uuid = ?)
             AND tagtype = 1 AND tagname GLOB 'sym-?*' AND value IS NOT ? ORDER BY tagname"""
    branch = branch_of(repository, name)
    return {tag: source for tag, source in repository.query(sql, name, AS_BRANCH) if tag != branch}


def branched_at(repository: Repository, name: str) -> int:
    """The receipt of the artifact that put it on its present branch, which may name one of its ancestors."""
    sql = """SELECT b.rcvid FROM tagxref x CROSS JOIN tagxref o ON o.rid = x.origid AND o.tagid = x.tagid
             CROSS JOIN blob b ON b.rid = o.srcid WHERE x.rid = (SELECT rid FROM blob WHERE uuid = ?)
             AND x.tagid = (SELECT tagid FROM tag WHERE tagname = 'branch')"""
    return repository.value(sql, name) or 0


def latest_on(repository: Repository, branch: str, most: int) -> list[str]:
    sql = f"{_TAGGED} AND x.tagtype = 2 ORDER BY e.mtime DESC LIMIT ?2"
    return [name for (name,) in repository.query(sql, branch, most)]


def files(repository: Repository, name: str) -> list[File]:
    checkin = _manifest(repository, name)
    baseline = _manifest(repository, checkin.baseline).files if checkin.baseline else ()
    by_path = {file.path: file for file in (*baseline, *checkin.files)}
    return sorted(file for file in by_path.values() if file.hash)


def tree(repository: Repository, name: str | None) -> dict[str, File]:
    """Its files by path. No check-in has no files."""
    return {file.path: file for file in files(repository, name)} if name else {}


def changed_paths(repository: Repository, name: str) -> dict[str, bool]:
    """Against its first parent, each with whether the file is still there. It reads no manifest, so it is quick."""
    sql = """SELECT f.name, m.fid > 0 FROM mlink m CROSS JOIN filename f USING (fnid)
             WHERE m.mid = (SELECT rid FROM blob WHERE uuid = ?) AND NOT m.isaux ORDER BY 1"""
    return dict(repository.query(sql, name))


def parents(repository: Repository, name: str) -> tuple[str, ...]:
    return _manifest(repository, name).parents


def parent(repository: Repository, name: str) -> str | None:
    return next(iter(parents(repository, name)), None)


def sizes(repository: Repository, wanted: list[File]) -> dict[str, int]:
    """By hash. Raises Missing unless every file is there."""
    blobs = repository.blobs({file.hash for file in wanted})
    found, shunned = {blob.hash: blob.size for blob in blobs}, {blob.hash for blob in blobs if blob.shunned}
    if hidden := next((file.path for file in wanted if file.hash in shunned), None):
        raise OcxError(f"The content of {hidden[:200]} was shunned. Check in a version without it.")
    if absent := [file.path for file in wanted if file.hash not in found]:
        raise Missing(f"{len(absent)} of its files have not arrived, such as {absent[0][:200]}. Push them.")
    return found


def content(repository: Repository, file: File) -> bytes:
    """Raises if it was shunned, though Fossil keeps it until its next rebuild."""
    sizes(repository, [file])
    return repository.read(file.hash)


def ancestry_beyond(repository: Repository, name: str, other: str | None, most: int) -> list[str]:
    """A check-in and its ancestors, less the other one and its ancestors. The newest first."""
    sql = f"""WITH RECURSIVE {_LINE.format("ours")}, {_LINE.format("theirs")}
              SELECT b.uuid FROM ours CROSS JOIN blob b ON b.rid = ours.rid CROSS JOIN event e ON e.objid = b.rid
              WHERE b.rid NOT IN theirs AND {_PUBLIC} ORDER BY e.mtime DESC LIMIT ?"""
    return [found for (found,) in repository.query(sql, name, other, most)]


def artifacts_among_files(repository: Repository, name: str) -> list[str]:
    """Those of a check-in's changed files that Fossil also shows as a post, a page or the like."""
    sql = """SELECT b.uuid FROM mlink m CROSS JOIN event e ON e.objid = m.fid CROSS JOIN blob b ON b.rid = m.fid
             WHERE m.mid = (SELECT rid FROM blob WHERE uuid = ?)"""
    return [found for (found,) in repository.query(sql, name)]


def common_ancestor(repository: Repository, one: str, other: str) -> str | None:
    return next(iter(common_ancestors(repository, one, other)), None)


def common_ancestors(repository: Repository, one: str, other: str) -> list[str]:
    """Those that no other follows, the newest first. There are several if each side has merged the other."""
    sql = f"""WITH RECURSIVE {_LINE.format("ours")}, {_LINE.format("theirs")},
                shared(rid) AS (SELECT rid FROM ours INTERSECT SELECT rid FROM theirs)
              SELECT (SELECT uuid FROM blob WHERE rid = s.rid) FROM shared s CROSS JOIN event e ON e.objid = s.rid
              WHERE s.rid NOT IN (SELECT pid FROM shared CROSS JOIN plink ON cid = shared.rid)
              ORDER BY e.mtime DESC"""
    return [name for (name,) in repository.query(sql, one, other)]


def date_after(repository: Repository, *parents: str) -> datetime:
    return artifacts.after(*(_manifest(repository, each).date for each in parents))


def contains(repository: Repository, name: str | None, other: str) -> bool:
    """Whether `other` is this check-in, or one of its ancestors."""
    sql = f"WITH RECURSIVE {_LINE.format('line')} SELECT 1 FROM line WHERE rid = (SELECT rid FROM blob WHERE uuid = ?)"
    return bool(repository.value(f"{sql} LIMIT 1", name, other))


def branch_of(repository: Repository, name: str) -> str:
    return tags(repository, name).get("branch", "")


def leaves(repository: Repository, branch: str) -> list[str]:
    """The open ones, newest first. A branch that has forked has several."""
    sql = f"""SELECT b.uuid FROM leaf l CROSS JOIN event e ON e.objid = l.rid CROSS JOIN blob b ON b.rid = l.rid
              WHERE {_HAS_TAG.format("branch", "AND value = ?")} AND NOT {_HAS_TAG.format("closed", "")} AND {_PUBLIC}
              ORDER BY e.mtime DESC"""
    return [name for (name,) in repository.query(sql, branch)]


def is_git_branch(repository: Repository, name: str) -> bool:
    """Whether it is a branch in git, and a tag here since it has no check-in of its own."""
    return tags(repository, tip(repository, name)).get(f"sym-{name}") == AS_BRANCH


def is_open(repository: Repository, branch: str) -> bool:
    return bool(leaves(repository, branch)) or is_git_branch(repository, branch)


def former_tip(repository: Repository, branch: str, after: str) -> str:
    """Its tip by the last mark of an update from git, if that came after this artifact."""
    sql = """SELECT (SELECT uuid FROM blob WHERE rid = x.rid) FROM tag t CROSS JOIN tagxref x USING (tagid)
             WHERE t.tagname = ? AND x.tagtype > 0 AND x.srcid > (SELECT rid FROM blob WHERE uuid = ?)
             ORDER BY x.mtime DESC"""
    return repository.value(sql, git_ids.FORMER_TIP + branch, after) or ""


def taken_in_as(repository: Repository, name: str | None, other: str) -> str:
    """Which of `other` and its copy from git this check-in contains, or nothing."""
    copy = tags(repository, other).get(git_ids.COPY, "")
    return next((each for each in (other, copy) if each and contains(repository, name, each)), "")


def unmerged_leaves(repository: Repository, name: str) -> list[tuple[str, str]]:
    """The open leaves that are not among a check-in's ancestors, each after its branch. The newest first."""
    sql = f"""WITH RECURSIVE {_LINE.format("line")}
              SELECT x.value, b.uuid
              FROM leaf l CROSS JOIN event e ON e.objid = l.rid CROSS JOIN blob b ON b.rid = l.rid
              CROSS JOIN tagxref x ON x.rid = b.rid AND x.tagid = (SELECT tagid FROM tag WHERE tagname = 'branch')
              WHERE x.tagtype > 0 AND b.rid NOT IN line AND NOT {_HAS_TAG.format("closed", "")} AND {_PUBLIC}
              ORDER BY e.mtime DESC"""
    return [(branch, leaf) for branch, leaf in repository.query(sql, name)]


def other_leaves(repository: Repository, branch: str, newest: str) -> list[str]:
    """The open ones that `newest` lacks. It may be closed itself, and a leaf that was merged may still be open."""
    if leaves(repository, branch) in ([], [newest]):
        return []
    return [leaf for name, leaf in unmerged_leaves(repository, newest) if name == branch]


def merge_target(repository: Repository, name: str) -> tuple[str, str]:
    """The branch that a check-in's own grew from, past those that OCX made for runs, and that branch's tip."""
    own = target = branch_of(repository, name)
    main = main_branch(repository)
    while target != main and (target == own or target.startswith("ocx/")):
        if not (name := parent(repository, name) or ""):
            target = main if target == own else target  # as when git has pushed a history of its own
            break
        target = branch_of(repository, name)
    return target, next(iter(leaves(repository, target)), "") or tip(repository, target)


def children_on_branch(repository: Repository, name: str) -> list[str]:
    sql = f"""SELECT b.uuid FROM plink CROSS JOIN event e ON e.objid = cid CROSS JOIN blob b ON b.rid = cid
              WHERE pid = (SELECT rid FROM blob WHERE uuid = ?) AND {_HAS_TAG.format("branch", "AND value = ?")}"""
    return [child for (child,) in repository.query(sql, name, branch_of(repository, name))]


def is_leaf(repository: Repository, name: str) -> bool:
    """Whether no check-in follows it on its branch."""
    return bool(repository.value("SELECT 1 FROM leaf WHERE rid = (SELECT rid FROM blob WHERE uuid = ?)", name))


def is_put_aside(repository: Repository, name: str) -> bool:
    """It is both hidden and closed, like a merge that is only being tried."""
    return {"hidden", "closed"} <= tags(repository, name).keys()


def _manifest(repository: Repository, name: str) -> Checkin:
    try:
        manifest = artifacts.parse(repository.read(name))
    except NotAnArtifact:
        manifest = None
    if not isinstance(manifest, Checkin):
        raise OcxError(f"Artifact {name} is not a check-in. Name a branch, a tag or a check-in's hash.")
    return manifest
