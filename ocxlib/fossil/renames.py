"""Follow files from one check-in to others through the renames that check-ins record, as `fossil merge` does."""

import json
from collections.abc import Collection, Mapping
from itertools import groupby

from . import checkins
from .repository import Repository

_FIRST_PARENTS = """WITH RECURSIVE line(rid) AS (
                      SELECT rid FROM blob WHERE uuid = ?
                      UNION SELECT pid FROM line CROSS JOIN plink ON cid = line.rid AND isprim)
                    SELECT rid FROM line"""
_RENAMES = """SELECT k.key, (SELECT name FROM filename WHERE fnid = m.fnid),
                (SELECT name FROM filename WHERE fnid = m.pfnid)
              FROM json_each(?) k CROSS JOIN mlink m INDEXED BY mlink_i1 ON m.mid = k.value
              WHERE m.pfnid > 0 AND m.pfnid != m.fnid AND m.fid != 0 AND NOT m.isaux ORDER BY k.key"""


def follow(
    repository: Repository, start: str, paths: Collection[str], ends: Mapping[str, Collection[str]]
) -> dict[str, dict[str, str]]:
    """For each check-in in `ends`, which of its paths each of `start`'s paths has become. Removed files are absent.

    A check-in records its renames against its first parent. So each file is traced back along first parents, to the
    newest check-in that all of them share.
    """
    lines = {name: [rid for (rid,) in repository.query(_FIRST_PARENTS, name)] for name in (start, *ends)}
    shared = set.intersection(*map(set, lines.values()))
    origins = {
        name: _origins(repository, [rid for rid in reversed(line) if rid not in shared]) for name, line in lines.items()
    }
    was_at = _by_origin(paths, origins[start])
    return {name: _match(paths, was_at, _by_origin(theirs, origins[name]), theirs) for name, theirs in ends.items()}


def old_paths(repository: Repository) -> set[str]:
    """Every path from which a file was ever renamed."""
    sql = "SELECT name FROM filename WHERE fnid IN (SELECT pfnid FROM mlink WHERE pfnid != fnid)"
    return {name for (name,) in repository.query(sql)}


def brought_by(repository: Repository, first: str, other: str, result: Collection[str]) -> dict[str, str]:
    """The old path by the new, of each file that `other` renamed and that has its new name in the merged `result`."""
    if not (pivot := checkins.common_ancestor(repository, first, other)):
        return {}
    base, ours, theirs = (checkins.tree(repository, name) for name in (pivot, first, other))
    became = follow(repository, pivot, base, {first: ours, other: theirs})
    moves = {new: old for old, new in became[other].items() if new != old and became[first].get(old) == old}
    freed = {old for new, old in moves.items() if new in result and (old not in result or old in theirs)}
    return {new: old for new, old in moves.items() if old in freed and (new not in ours or new in freed)}


def _origins(repository: Repository, line: list[int]) -> dict[str, str]:
    """The first path of each file that these check-ins renamed, by its last path. `line` is oldest first.

    A file that was made at a path which a rename had left free is another file, and its origin is empty.
    """
    origins: dict[str, str] = {}
    for _, rows in groupby(repository.query(_RENAMES, json.dumps(line)), key=lambda row: row[0]):
        # All at once, because two files may swap their names.
        moves = {new: (old, origins.get(old, old)) for _, new, old in rows}
        origins |= {old: "" for old, _ in moves.values()} | {new: origin for new, (_, origin) in moves.items()}
    return origins


def _by_origin(paths: Collection[str], origins: dict[str, str]) -> dict[str, str]:
    return {origin: path for path in paths if (origin := origins.get(path, path))}


def _match(
    paths: Collection[str], was_at: dict[str, str], is_at: dict[str, str], theirs: Collection[str]
) -> dict[str, str]:
    became = {path: is_at[origin] for origin, path in was_at.items() if origin in is_at}
    taken = set(became.values())
    # The rest go by name: a merge that came from git may lack a rename.
    return became | {path: path for path in paths if path not in became and path in theirs and path not in taken}
