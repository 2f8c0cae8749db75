"""Merge two check-ins without a checkout. Fossil's own program merges the text."""

from dataclasses import dataclass, field
from pathlib import Path

from ocxweb import archives, drafts

from . import cards, checkins, program
from .artifacts import File
from .repository import Repository

_CONFLICT = b"<<<<<<< BEGIN MERGE CONFLICT"


@dataclass
class Merged:
    files: dict[str, File] = field(default_factory=dict)
    contents: list[bytes] = field(default_factory=list)
    """Of the files that are new to the repository."""
    conflicts: list[str] = field(default_factory=list)


def merge(repository: Repository, ours: str, theirs: str, home: Path) -> Merged:
    """A renamed file counts as removed and added."""
    pivot = checkins.common_ancestor(repository, ours, theirs)
    trees = [
        {file.path: file for file in checkins.files(repository, name)} if name else {} for name in (pivot, ours, theirs)
    ]
    merged = Merged()
    for path in sorted(trees[1].keys() | trees[2].keys()):
        base, one, other = (tree.get(path) for tree in trees)
        if one == other or base in (one, other):
            if chosen := other if one == base else one:
                merged.files[path] = chosen
        elif base and one and other and (content := _text(repository, (base, one, other), home)) is not None:
            merged.files[path] = File(path, cards.name_of(content), other.mode if one.mode == base.mode else one.mode)
            merged.contents.append(content)
        else:
            merged.conflicts.append(path)
    merged.conflicts += filter(None, [archives.path_fault(merged.files)])
    return merged


def _text(repository: Repository, files: tuple[File, File, File], home: Path) -> bytes | None:
    contents = [repository.read(file.hash) for file in files]
    if any(b"\0" in content for content in contents) or any(file.plain_mode == "l" for file in files):
        return None
    with drafts.within(home, is_folder=True) as folder:
        paths = [folder / name for name in ("base", "ours", "theirs", "merged")]
        for path, content in zip(paths, contents, strict=False):
            path.write_bytes(content)
        program.run("3-way-merge", *paths, home=home, seconds=60)
        text = paths[3].read_bytes()
    return None if text.count(_CONFLICT) > max(content.count(_CONFLICT) for content in contents) else text
