"""A check-in's commit, and what must be kept beside the check-in for that commit to have its source's id.

Git gets the first parent's tree with the check-in's changes, under a plain header. If the source's commit is not that
very one, Fossil keeps the objects that differ: the commit itself, and any trees and files that Fossil has no place for.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from ocxlib.fossil import artifacts

from . import history, trees
from .objects import KINDS, Kind, Objects, id_of
from .trees import FOLDER, SUBMODULE, Difference, Node

LARGEST_FILE = 200 << 20
_PARENT = re.compile(rb"parent ([0-9a-f]{40})\n")
_PARENTS = re.compile(rb"tree [0-9a-f]{40}\n((?:%s)*)" % _PARENT.pattern)


class _Lacking(Exception):
    """An object is not there, or is too large."""


def plain(checkin: artifacts.Checkin, tree: str, parents: Sequence[str]) -> bytes:
    """These bytes must never change, or every clone would meet new ids."""
    head = [f"tree {tree}", *(f"parent {each}" for each in parents)]
    head += [f"author {_signature(checkin, history.AUTHOR)}", f"committer {_signature(checkin, history.COMMITTER)}"]
    return "\n".join([*head, "", checkin.comment.replace("\0", ""), ""]).encode()


def _signature(checkin: artifacts.Checkin, role: str) -> str:
    kept = next((tag.value for tag in checkin.tags if tag.name == role), "")
    if history.SIGNATURE.fullmatch(kept):
        return " " * kept.startswith("<") + kept
    user = re.sub(r"[<>\n\0]", "", checkin.user).strip() or "unknown"
    return f"{user} <{user}> {max(0, int(checkin.date.timestamp()))} +0000"


def to_keep(
    objects: Objects, commit: str, parents: Sequence[str], changes: Iterable[Difference], checkin: artifacts.Checkin
) -> list[bytes] | None:
    """The objects' contents. None if the id cannot be kept."""
    edits: dict[bytes, Node | None] = {}
    for path, old, new in changes:
        if trees.fossil_holds(path, new) or trees.fossil_holds(path, old):
            edits[path] = new if trees.fossil_holds(path, new) else None
    as_stored = artifacts.parse(checkin.without_files().encode())
    assert isinstance(as_stored, artifacts.Checkin)
    try:
        derived = trees.edited(objects, objects.tree_of(parents[0]) if parents else trees.EMPTY, edits)
        if id_of("commit", plain(as_stored, derived, parents)) == commit:
            return []
        return [objects.read(commit), *_contents(objects, _beyond(objects, derived, objects.tree_of(commit)))]
    except (trees.Malformed, _Lacking):
        return None
    finally:
        objects.discard()


def to_keep_of_tag(objects: Objects, name: str) -> list[bytes] | None:
    """The tag's objects, down to a commit. None if they cannot be kept."""
    kept = []
    while (found := objects.find(name, LARGEST_FILE)) and found[0] == "tag":
        kept.append(found[1])
        name = found[1][7:47].decode()
    if found and found[0] == "tree":
        with suppress(trees.Malformed, _Lacking):
            return kept + _contents(objects, _beyond(objects, trees.EMPTY, name) or [name])
    elif found:
        return kept + [found[1]] * (found[0] == "blob")
    return None


def _beyond(objects: Objects, derived: str, real: str) -> list[str]:
    """The objects of the real tree that the derived one does not have at the same path."""
    found = trees.differences(objects.read, derived, real)
    inner = [new.id for _, old, new in found if new and new.kind != SUBMODULE and not (old and old.id == new.id)]
    return list(dict.fromkeys([real] * (real != derived) + inner))


def _contents(objects: Objects, names: Iterable[str]) -> list[bytes]:
    found = [objects.find(name, LARGEST_FILE) for name in names]
    if None in found:
        raise _Lacking
    return [content for _, content in filter(None, found)]


def by_id(contents: Iterable[bytes]) -> dict[str, tuple[Kind, bytes]]:
    """An id says which kind of object a content is."""
    return {id_of(kind, content): (kind, content) for content in contents for kind in KINDS}


def restore(objects: Objects, commit: str, contents: list[bytes], derived: str, parents: Sequence[str]) -> bool:
    """Adds the source's commit, if these are its parents and it has exactly the check-in's files.

    They differ after a shun. And whoever may check in can name any objects, which must slip no file past a review.
    """
    kept = by_id(contents)

    def read(name: str) -> bytes:
        if not (found := kept.get(name) or objects.find(name)) or found[0] != "tree":
            raise _Lacking
        return found[1]

    kind, content = kept.get(commit, ("", b""))
    if kind != "commit" or not (head := _PARENTS.match(content)):
        return False
    if list(dict.fromkeys(map(bytes.decode, _PARENT.findall(head[1])))) != list(dict.fromkeys(parents)):
        return False
    needed = {commit, real := content[5:45].decode()}
    try:
        for path, old, new in trees.differences(read, derived, real):
            is_same = old and new and (old.kind, old.id) == (new.kind, new.id)
            if not is_same and (trees.fossil_holds(path, old) or trees.fossil_holds(path, new)):
                return False
            if new and new.kind != SUBMODULE:
                found = kept.get(new.id) or objects.find(new.id)
                if not found or found[0] != ("tree" if new.kind == FOLDER else "blob"):
                    return False
                needed.add(new.id)
    except (trees.Malformed, _Lacking, RecursionError):
        return False
    for name in needed & kept.keys():
        objects.add(*kept[name])
    return True


def nearest_tree(objects: Objects, commit: str, contents: list[bytes], derived: str) -> str:
    """For a commit that cannot be restored: the derived tree, with the source's submodules and odd files."""
    kept = by_id(contents)

    def read(name: str) -> bytes | None:
        return found[1] if (found := kept.get(name) or objects.find(name)) and found[0] == "tree" else None

    kind, content = kept.get(commit, ("", b""))
    if kind != "commit" or not _PARENTS.match(content):
        return derived
    with suppress(trees.Malformed, RecursionError):
        edits = beside_files(read, derived, content[5:45].decode())
        for path, node in list(edits.items()):
            if node and node.kind != SUBMODULE:
                found = kept.get(node.id)
                objects.add(*found) if found and found[0] == "blob" else edits.pop(path)
        return trees.edited(objects, derived, edits)
    return derived


def beside_files(read: Callable[[str], bytes | None], old: str, new: str) -> dict[bytes, Node | None]:
    """The edits between two trees that Fossil does not show, such as those of submodules."""
    edits: dict[bytes, Node | None] = {}
    shown = []
    for path, was, now in trees.differences(read, old, new):
        if trees.fossil_holds(path, was):
            shown.append(path)
        elif (node := now or was) and node.kind != FOLDER and not trees.fossil_holds(path, node):
            edits[path] = now
    # None may take the place of a file that Fossil shows, or of a folder with one.
    return {path: node for path, node in edits.items() if not any(_overlap(path, each) for each in shown)}


def _overlap(one: bytes, other: bytes) -> bool:
    return (one + b"/").startswith(other + b"/") or other.startswith(one + b"/")
