"""Merge two check-ins without a checkout. Fossil's own program merges the text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from posixpath import dirname

from ocxlib import archives, atomic_files

from . import cards, checkins, program, renames
from .artifacts import File
from .repository import Repository

NOTES = "OCX-CONFLICTS.txt"
_THEIRS = ".theirs"
_MARKS = {
    "<": b"<<<<<<< ours: this branch (a conflict for OCX)\n",
    "|": b"||||||| before both\n",
    "=": b"=======\n",
    ">": b">>>>>>> theirs: the target (a conflict for OCX)\n",
}


def _as_theirs(file: File) -> File:
    return file._replace(path=file.path + _THEIRS)


@dataclass
class Merged:
    files: dict[str, File] = field(default_factory=dict)
    renames: dict[str, str] = field(default_factory=dict)
    """The path that a file has in `ours`, by its merged path."""
    contents: list[bytes] = field(default_factory=list)
    """Of the files that are new to the repository."""
    conflicts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """On each conflict that is not marked in its file."""
    unsettled: list[File] = field(default_factory=list)
    """The versions that those are about."""

    def conflict(self, path: str, why: str, *versions: File) -> None:
        self.conflicts.append(path)
        self.notes.append(f"{path}: {why}")
        self.unsettled += versions

    def add(self, file: File) -> None:
        if self.files.setdefault(file.path, file) != file:
            self.conflict(file.path, f"Both sides added it. Theirs is {file.path}{_THEIRS}.", _as_theirs(file))


def merge(repository: Repository, ours: str, theirs: str, home: Path) -> Merged:
    pivot = checkins.common_ancestor(repository, ours, theirs)
    base, trees = checkins.tree(repository, pivot), {name: checkins.tree(repository, name) for name in (ours, theirs)}
    became = renames.follow(repository, pivot, base, trees) if pivot else {ours: {}, theirs: {}}
    merged = Merged()
    for path, original in base.items():
        one, other = (trees[name].get(became[name].get(path, "")) for name in (ours, theirs))
        if one and other:
            _merge_file(repository, original, one, other, merged, home)
        elif (kept := one or other) and kept != original:
            if trees[theirs if one else ours].get(kept.path) == kept:  # both moved it, and only one recorded that
                continue
            how = "changed it" if kept.path == path else f"moved it to {kept.path}"
            why = f"{'Their' if one else 'Our'} side removed it, and the other {how}. Keep it or remove it."
            merged.conflict(path, why, kept)
    for name, tree in trees.items():
        for path in sorted(tree.keys() - set(became[name].values())):
            merged.add(tree[path])
    for mover, adder in ((ours, theirs), (theirs, ours)):
        moved = _moved_folders(became[mover], trees[mover])
        for path in sorted(trees[adder].keys() - base.keys() - trees[mover].keys()):
            if (folder := dirname(path)) in moved:
                why = f"One side added it, and the other moved {folder} to {moved[folder] or 'the top'}."
                merged.conflict(path, f"{why} Move it too, or keep it.")
    merged.conflicts += filter(None, [archives.path_error(merged.files)])
    return merged


def _moved_folders(became: dict[str, str], tree: Iterable[str]) -> dict[str, str]:
    """Those that are gone because their files have moved, each with where one of them went."""
    moved = {dirname(old): dirname(new) for old, new in became.items() if old != new and "/" in old}
    left = _folders(tree) if moved else set()
    return {old: new for old, new in moved.items() if old not in left}


def _folders(paths: Iterable[str]) -> set[str]:
    return {path[: slash.start()] for path in paths for slash in re.finditer("/", path)}


def _changed(base: str, one: str, other: str) -> str | None:
    """The side that differs from the base, or None if both do and disagree."""
    return other if one in (base, other) else one if other == base else None


def _merge_file(repository: Repository, base: File, one: File, other: File, merged: Merged, home: Path) -> None:
    path, name, mode = map(_changed, base, one, other)
    is_clean = True
    if name is None and (text := _merge_text(repository, (base, one, other), home)):
        name, is_clean = cards.name_of(text[0]), text[1]
        merged.contents.append(text[0])
    if path is None or name is None or mode is None:
        why = f"Both sides changed it. Theirs is {other.path}{_THEIRS}."
        merged.conflict(one.path, why, one._replace(hash=name or one.hash), _as_theirs(other))
        return
    merged.add(File(path, name, mode))
    merged.conflicts += [one.path] * (not is_clean)
    if path != one.path:
        merged.renames[path] = one.path


def _merge_text(repository: Repository, files: tuple[File, File, File], home: Path) -> tuple[bytes, bool] | None:
    """The text, and whether it is free of conflicts. Fossil gets a number in place of each line.

    Given the text itself, it empties a file that has a very long line, and loses a change to the last line break.
    """
    contents = [repository.read(file.hash) for file in files]
    if any(b"\0" in content for content in contents) or any(file.plain_mode == "l" for file in files):
        return None
    numbers: dict[bytes, int] = {}
    with atomic_files.temporary(home, is_folder=True) as folder:
        paths = [folder / name for name in ("base", "ours", "theirs")]
        for path, content in zip(paths, contents, strict=True):
            path.write_text("".join(f"{numbers.setdefault(line, len(numbers))}\n" for line in BytesIO(content)))
        # Not into a file: on a full disk Fossil would leave that short, and still exit with 0.
        result = program.run("3-way-merge", *paths, "-", home=home, seconds=60).decode().splitlines()
    known = list(numbers)
    if all(map(str.isdecimal, result)):
        lines = [known[int(number)] for number in result]
        return (b"".join(lines), True) if all(line.endswith(b"\n") for line in lines[:-1]) else None
    lines, mark = [], ""
    for each in filter(None, result):
        mark = mark if each.isdecimal() else each[0]
        if mark in ("", *_MARKS):  # a newer Fossil also proposes a resolution, under another mark
            lines.append(known[int(each)] if each.isdecimal() else _MARKS[mark])
    return b"".join(line if line.endswith(b"\n") else line + b"\n" for line in lines), False


def marked(merged: Merged) -> dict[str, File]:
    """Its files for someone to finish. A conflict that no file can show is told in NOTES, which joins `contents`."""
    files = {file.path: file for file in merged.unsettled} | merged.files
    for path in sorted(_folders(files) & files.keys()):
        files[f"{path}.file"] = files.pop(path)._replace(path=f"{path}.file")
        merged.notes.append(f"{path}: One side has a folder there. The other's file is now {path}.file.")
    if merged.notes:
        merged.contents.append(notes := _MARKS["<"] + "".join(f"{each}\n" for each in merged.notes).encode())
        files[NOTES] = File(NOTES, cards.name_of(notes), "")
    return files


def is_marked(content: bytes) -> bool:
    """A line of equals signs alone may underline a heading."""
    marks = {_MARKS[each].rstrip() for each in "<|>"}
    return any(line.rstrip() in marks for line in BytesIO(content))
