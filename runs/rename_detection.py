"""Tell which of a check-in's new files are removed ones under another name."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache, partial

from ocxlib.fossil.artifacts import File
from ocxlib.fossil.cards import name_of

_EMPTY = (name_of(b""), name_of(b"", like="0" * 40))
_DEEPEST_COMPARED = 8
_MOST_COMPARED = 2500
"""Pairs of files. Past it, only files of one name are compared."""
_COMPARED_BYTES = 32 << 20


def find(before: Mapping[str, File], after: Mapping[str, File], read: Callable[[File], bytes]) -> dict[str, str]:
    """The old path by the new: the same content, or a text that keeps over half of its lines."""
    gone = {path: before[path] for path in sorted(before.keys() - after.keys())}
    new = {path: after[path] for path in sorted(after.keys() - before.keys())}
    renames: dict[str, str] = {}

    def pair(path: str, old: str) -> None:
        if path in new and old in gone:
            renames[path] = old
            del new[path], gone[old]

    # Of several files with one content, those whose paths end alike belong together.
    for depth in range(_DEEPEST_COMPARED, -1, -1):
        for paths, olds in _groups(new, gone, partial(_content_and_ending, depth)):
            for path, old in zip(paths, olds, strict=False):
                pair(path, old)
    likeness = _likeness(read)
    for key in (lambda file: _ending(file, 2), lambda file: _ending(file, 1), lambda _: ""):
        for paths, olds in _groups(new, gone, key):
            if len(paths) * len(olds) <= _MOST_COMPARED:
                scored = [(likeness(new[path], gone[old]), path, old) for path in paths for old in olds]
                for _, path, old in sorted((each for each in scored if each[0] > 0.5), reverse=True):
                    pair(path, old)
    return renames


def _ending(file: File, depth: int) -> tuple[str, ...]:
    return tuple(file.path.split("/")[-depth:]) if depth else ()


def _content_and_ending(depth: int, file: File) -> Hashable:
    return file.hash, _ending(file, depth or file.hash in _EMPTY)  # two empty files have nothing else in common


def _groups(
    new: Mapping[str, File], gone: Mapping[str, File], key: Callable[[File], Hashable]
) -> Iterator[tuple[list[str], list[str]]]:
    groups: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, files in enumerate((new, gone)):
        for path, file in files.items():
            groups[key(file)][side].append(path)
    return (group for group in groups.values() if all(group))


def _likeness(read: Callable[[File], bytes]) -> Callable[[File, File], float]:
    room = _COMPARED_BYTES

    @cache
    def lines(file: File) -> set[bytes]:
        nonlocal room
        content = read(file) if room > 0 and file.plain_mode != "l" else b""
        room -= len(content)
        if room < 0 or b"\0" in content:
            return set()
        return {line.strip() for line in content.splitlines() if len(line.strip()) > 1}

    return lambda one, other: len(lines(one) & lines(other)) / max(len(lines(one)), len(lines(other)), 1)
