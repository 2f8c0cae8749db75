"""Edit and compare git's trees."""

import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from . import history
from .objects import Kind, Objects, id_of

EMPTY = id_of("tree", b"")
FOLDER, SUBMODULE = "folder", "submodule"
MODES = {"": b"100644", "x": b"100755", "l": b"120000"}
"""By Fossil's letter."""
_ENTRY = re.compile(rb"([0-7]+) ([^\0/]+)\0(.{20})", re.DOTALL)
_CHECKOUT_DATABASE = re.compile(r"(?i)(?:\A|/)(?:\.fslckout|_FOSSIL_)(?:-journal|-wal|-shm)?\Z")


class Malformed(Exception):
    """A tree names something twice, or cannot be read."""


class Node(NamedTuple):
    mode: bytes
    id: str

    @property
    def kind(self) -> str:
        """FOLDER, SUBMODULE, or a file's letter in Fossil. It reads an odd mode as git does."""
        mode = int(self.mode, 8) & 0o177777
        if stat.S_ISREG(mode):
            return "x" * bool(mode & 0o100)
        return FOLDER if stat.S_ISDIR(mode) else "l" if stat.S_ISLNK(mode) else SUBMODULE


class Difference(NamedTuple):
    path: bytes
    old: Node | None
    new: Node | None


def fossil_holds(path: bytes, node: Node | None) -> bool:
    """Whether it is a file that a check-in can have."""
    name = path.decode(errors="replace")
    is_allowed = name.encode() == path and history.is_path(name) and not _CHECKOUT_DATABASE.search(name)
    return bool(node and node.kind in MODES and is_allowed)


def _entries(content: bytes) -> dict[bytes, Node]:
    found = {name: Node(mode, digest.hex()) for mode, name, digest in _ENTRY.findall(content)}
    if sum(len(node.mode) + len(name) + 22 for name, node in found.items()) != len(content):
        raise Malformed
    return found


def edited(objects: Objects, tree: str, edits: Mapping[bytes, Node | None]) -> str:
    """Adds the trees that result. None removes a path, and a folder that this leaves empty goes too."""
    if not edits and tree != EMPTY:
        return tree
    entries = _entries(objects.read(tree))
    below: dict[bytes, dict[bytes, Node | None]] = defaultdict(dict)
    for path, node in edits.items():
        name, _, rest = path.partition(b"/")
        if rest:
            below[name][rest] = node
        elif node:
            entries[name] = node
        else:
            entries.pop(name, None)
    for name, inner in below.items():
        old = _folder(entries.get(name))
        if (new := edited(objects, old, inner)) != EMPTY:
            entries[name] = Node(b"40000", new)
        elif old != EMPTY:
            del entries[name]
    ordered = sorted(entries.items(), key=lambda each: each[0] + b"/" * (each[1].kind == FOLDER))
    return objects.add("tree", b"".join(b"%s %s\0%s" % (n.mode, name, bytes.fromhex(n.id)) for name, n in ordered))


def _folder(node: Node | None) -> str:
    return node.id if node and node.kind == FOLDER else EMPTY


def differences(read: Callable[[str], bytes | None], old: str, new: str, prefix: bytes = b"") -> Iterator[Difference]:
    """A folder that differs is given too, before what it holds. Where `read` gives None, that is passed over."""
    if old != new and (earlier := read(old)) is not None and (later := read(new)) is not None:
        before, after = _entries(earlier), _entries(later)
        for name in sorted({name for name, _ in before.items() ^ after.items()}):
            was, now = before.get(name), after.get(name)
            yield Difference(prefix + name, was, now)
            yield from differences(read, _folder(was), _folder(now), prefix + name + b"/")


def named_in(kind: Kind, content: bytes) -> list[str]:
    """The objects that a tag or a tree leads to."""
    if kind == "tag":
        return [content[7:47].decode()]
    return [node.id for node in _entries(content).values()] if kind == "tree" else []
