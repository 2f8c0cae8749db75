"""Merge two check-ins without a checkout. Fossil's own program merges the text."""

from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

from ocxlib import archives, atomic_files

from . import cards, checkins, program, renames
from .artifacts import File
from .repository import Repository


@dataclass
class Merged:
    files: dict[str, File] = field(default_factory=dict)
    renames: dict[str, str] = field(default_factory=dict)
    """The path that a file has in `ours`, by its merged path."""
    contents: list[bytes] = field(default_factory=list)
    """Of the files that are new to the repository."""
    conflicts: list[str] = field(default_factory=list)

    def add(self, file: File) -> None:
        if self.files.setdefault(file.path, file) != file:
            self.conflicts.append(file.path)


def merge(repository: Repository, ours: str, theirs: str, home: Path) -> Merged:
    pivot = checkins.common_ancestor(repository, ours, theirs)
    base, trees = checkins.tree(repository, pivot), {name: checkins.tree(repository, name) for name in (ours, theirs)}
    became = renames.follow(repository, pivot, base, trees) if pivot else {ours: {}, theirs: {}}
    merged = Merged()
    for path, original in base.items():
        one, other = (trees[name].get(became[name].get(path, "")) for name in (ours, theirs))
        if one and other:
            _merge_file(repository, original, one, other, merged, home)
        elif (one and one._replace(path=path) != original) or (other and other != original):
            merged.conflicts.append(path)  # one side removed what the other changed
    for name, tree in trees.items():
        for path in sorted(tree.keys() - set(became[name].values())):
            merged.add(tree[path])
    merged.conflicts += filter(None, [archives.path_error(merged.files)])
    return merged


def _changed(base: str, one: str, other: str) -> str | None:
    """The side that differs from the base, or None if both do and disagree."""
    return other if one in (base, other) else one if other == base else None


def _merge_file(repository: Repository, base: File, one: File, other: File, merged: Merged, home: Path) -> None:
    path, name, mode = map(_changed, base, one, other)
    if name is None and (content := _merge_text(repository, (base, one, other), home)) is not None:
        name = cards.name_of(content)
        merged.contents.append(content)
    if path is None or name is None or mode is None:
        merged.conflicts.append(one.path)
        return
    merged.add(File(path, name, mode))
    if path != one.path:
        merged.renames[path] = one.path


def _merge_text(repository: Repository, files: tuple[File, File, File], home: Path) -> bytes | None:
    """Fossil gets a number in place of each line.

    Given the text itself, it empties a file that has a very long line, and loses a change to the last line break.
    """
    contents = [repository.read(file.hash) for file in files]
    if any(b"\0" in content for content in contents) or any(file.plain_mode == "l" for file in files):
        return None
    numbers: dict[bytes, int] = {}
    with atomic_files.temporary(home, is_folder=True) as folder:
        paths = [folder / name for name in ("base", "ours", "theirs", "merged")]
        for path, content in zip(paths, contents, strict=False):
            path.write_text("".join(f"{numbers.setdefault(line, len(numbers))}\n" for line in BytesIO(content)))
        program.run("3-way-merge", *paths, home=home, seconds=60)
        result = paths[3].read_text().splitlines()
    if not all(map(str.isdecimal, result)):  # the marks of a conflict
        return None
    known = list(numbers)
    lines = [known[int(number)] for number in result]
    return b"".join(lines) if all(line.endswith(b"\n") for line in lines[:-1]) else None
