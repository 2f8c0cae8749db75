"""Merge two check-ins without a checkout."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import dirname

from ocxlib import archives

from . import cards, checkins, renames, text_merge
from .artifacts import File
from .repository import Repository

NOTES = "OCX-CONFLICTS.txt"
_THEIRS = ".theirs"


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
    """If each side has merged the other, they have several common ancestors, and all must give the same result.

    Against only one of them, a revert could be lost.
    """
    trees = {name: checkins.tree(repository, name) for name in (ours, theirs)}
    pivots: Sequence[str | None] = checkins.common_ancestors(repository, ours, theirs) or (None,)
    merged, *others = (_merge_since(repository, pivot, trees, ours, theirs, home) for pivot in pivots)
    disputed = {file.path for other in others for file in set(other.files.values()) ^ set(merged.files.values())}
    for path in sorted(disputed.union(*(other.conflicts for other in others)) - set(merged.conflicts)):
        one, other = trees[ours].get(path), trees[theirs].get(path)
        merged.files.pop(path, None)
        merged.renames.pop(path, None)
        why = f"Each side has merged the other, so it is unclear which changed it. Any of theirs is {path}{_THEIRS}."
        merged.conflict(path, why, *filter(None, (one, other and _as_theirs(other))))
    return merged


def _merge_since(
    repository: Repository, pivot: str | None, trees: dict[str, dict[str, File]], ours: str, theirs: str, home: Path
) -> Merged:
    base = checkins.tree(repository, pivot)
    became = renames.follow(repository, pivot, base, trees) if pivot else {ours: {}, theirs: {}}
    for name, tree in trees.items():  # a file that was moved and then put back as it was has only been copied
        taken = set(became[name].values())
        became[name] |= {path: path for path in base if path not in taken and tree.get(path) == base[path]}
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
    left = archives.folders(tree) if moved else set()
    return {old: new for old, new in moved.items() if old not in left}


def _changed(base: str, one: str, other: str) -> str | None:
    """The side that differs from the base, or None if both do and disagree."""
    return other if one in (base, other) else one if other == base else None


def _merge_file(repository: Repository, base: File, one: File, other: File, merged: Merged, home: Path) -> None:
    path, name, mode = map(_changed, base, one, other)
    is_clean = True
    if name is None and "l" not in (base.plain_mode, one.plain_mode, other.plain_mode):
        versions = repository.read(base.hash), repository.read(one.hash), repository.read(other.hash)
        if not any(b"\0" in each for each in versions):
            text, is_clean = text_merge.merge(*versions, home)
            name = cards.name_of(text)
            merged.contents.append(text)
    if path is None or name is None or mode is None:
        why = f"Both sides changed it. Theirs is {other.path}{_THEIRS}."
        merged.conflict(one.path, why, one._replace(hash=name or one.hash), _as_theirs(other))
        return
    merged.add(File(path, name, mode))
    merged.conflicts += [one.path] * (not is_clean)
    if path != one.path:
        merged.renames[path] = one.path


def marked(merged: Merged) -> dict[str, File]:
    """Its files for someone to finish. A conflict that no file can show is told in NOTES, which joins `contents`."""
    files = {file.path: file for file in merged.unsettled} | merged.files
    for path in sorted(archives.folders(files) & files.keys()):
        files[f"{path}.file"] = files.pop(path)._replace(path=f"{path}.file")
        merged.notes.append(f"{path}: One side has a folder there. The other's file is now {path}.file.")
    if merged.notes:
        merged.contents.append(notes := text_merge.MARKS["<"] + "".join(f"{each}\n" for each in merged.notes).encode())
        files[NOTES] = File(NOTES, cards.name_of(notes), "")
    return files
