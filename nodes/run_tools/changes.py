"""How a run's files differ from its checkout. The server builds the check-in from this."""

import io
from collections.abc import Collection, Iterator

from nodes import wire
from ocxlib.errors import OcxError
from ocxlib.fossil.artifacts import File
from ocxlib.protocol.constants import PUSH_BYTES, PUSH_FILES
from ocxlib.protocol.strict_json import storable
from ocxlib.sandbox.masking import Mask

from .file_tree import Found, Tree


def differences(tree: Tree, base: dict[str, File]) -> Iterator[tuple[str, Found | None, bytes | OcxError]]:
    """Each path, with its file unless it was removed, and its content or why that cannot be had."""
    files = tree.files()
    yield from ((name, None, b"") for name in sorted(base.keys() - files.keys()))
    yield from ((name, found, _content(tree, name, found)) for name, found in _changed(tree, files, base))


def _changed(tree: Tree, files: dict[str, Found], base: dict[str, File]) -> Iterator[tuple[str, Found]]:
    """Tracked files first, then the smallest, so that a stray build does not crowd out the source."""
    for name, found in sorted(files.items(), key=lambda each: (each[0] not in base, each[1].size)):
        before = base.get(name)
        if not before or before.plain_mode != found.mode or not tree.hash_among(name, found, {before.hash}):
            yield name, found


def _content(tree: Tree, name: str, found: Found) -> bytes | OcxError:
    try:
        if found.size > PUSH_BYTES:
            raise OcxError(f"It is larger than {PUSH_BYTES >> 20} MiB.")
        return tree.content(name, found)
    except (OcxError, OSError) as error:
        return OcxError(str(error))


def to_push(
    lease_id: wire.LeaseId, comment: str, tree: Tree, base: dict[str, File], mask: Mask, pushed: Collection[str] = ()
) -> wire.Push:
    """Content that the checkout has, or whose hash is in `pushed`, is only named, and counts against no limit."""
    files, stored = tree.files(), {*pushed, *(file.hash for file in base.values())}
    push = wire.Push(lease_id=lease_id, comment=mask.hide_in(comment), removed=sorted(base.keys() - files.keys()))
    room, kinds = PUSH_BYTES, {len(each): each for each in stored}.values()
    for name, found in _changed(tree, files, base):
        shown = mask.hide_in(storable(name))
        if shown != name:
            push.left_out[shown] = "Its name is not UTF-8." if shown == storable(name) else "It holds a secret."
        elif known := tree.hash_among(name, found, stored, kinds):
            push.stored[name] = wire.Stored(hash=known, mode=found.mode)
        elif isinstance(content := _content(tree, name, found), OcxError):
            push.left_out[name] = mask.hide_in(storable(str(content)))
        elif mask.is_in(io.BytesIO(content)):
            push.left_out[name] = "It holds a secret."
        elif len(content) > room or len(push.files) >= PUSH_FILES:
            push.left_out[name] = f"One push may add {PUSH_FILES:,} files and {PUSH_BYTES >> 20} MiB of new content."
        else:
            push.files[name] = wire.Change(content=content, mode=found.mode)
            room -= len(content)
    return push
