"""Follow a line of a file from one check-in to another, as a comment on it must."""

from collections.abc import Iterable
from itertools import groupby

from patiencediff import PatienceSequenceMatcher

from ocxlib.errors import OcxError
from ocxlib.fossil import checkins, renames
from ocxlib.fossil.repository import Repository

from .hunks import split_lines

Place = tuple[str, int]
"""A path, and a line's number from 1."""


def kept_lines(old: bytes, new: bytes) -> dict[int, int]:
    """The new number of each line that is still there, by its old one. Only its line break may have changed."""
    before, after = ([line.rstrip(b"\r\n") for line in split_lines(content)] for content in (old, new))
    blocks = PatienceSequenceMatcher(None, before, after).get_matching_blocks()
    return {was + step: now + step for was, now, size in blocks for step in range(1, size + 1)}


def follow_line(old: bytes, new: bytes, line: int) -> int | None:
    """None if it was changed or removed."""
    return kept_lines(old, new).get(line)


def follow(repository: Repository, old: str, new: str, places: Iterable[Place]) -> dict[Place, Place | None]:
    """Where each of `old`'s places is in `new`, through renames. One that is outdated has None."""
    found: dict[Place, Place | None] = {place: place if old == new else None for place in sorted(places)}
    if old == new or not found:
        return found
    before, after = checkins.tree(repository, old), checkins.tree(repository, new)
    became = renames.follow(repository, old, before, {new: after})[new]
    for path, in_file in groupby(list(found), key=lambda place: place[0]):
        if path not in became:
            continue
        was, now = before[path], after[became[path]]
        try:
            kept = None if was.hash == now.hash else kept_lines(repository.read(was.hash), repository.read(now.hash))
        except OcxError:  # shunned, or not arrived
            continue
        for _, line in in_file:
            if moved_to := line if kept is None else kept.get(line):
                found[path, line] = now.path, moved_to
    return found
