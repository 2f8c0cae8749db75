"""How a run's files differ from its checkout. The server builds the check-in from this."""

from collections.abc import Iterator

from ocxweb.errors import OcxError
from ocxweb.fossil.artifacts import File
from ocxweb.fossil.cards import name_of
from ocxweb.protocol.strict_json import storable
from ocxweb.protocol.words import PUSH_BYTES, PUSH_FILES

from . import wire
from .masking import Mask
from .tree import Found, Tree

_LARGEST_COMPARED = 1 << 30


def differences(tree: Tree, base: dict[str, File]) -> Iterator[tuple[str, Found | None, bytes | OcxError]]:
    """Each path, with its file unless it was removed, and its content or why that cannot be had."""
    files = tree.files()
    yield from ((name, None, b"") for name in sorted(base.keys() - files.keys()))
    for name, found in sorted(files.items(), key=lambda each: (each[0] not in base, each[1].size)):
        before = base.get(name)
        try:
            if found.size > (_LARGEST_COMPARED if before else PUSH_BYTES):
                raise OcxError(f"It is larger than {PUSH_BYTES >> 20} MiB.")
            content = tree.content(name, found)
        except (OcxError, OSError) as error:
            yield name, found, OcxError(str(error))
        else:
            if not before or (before.hash, before.plain_mode) != (name_of(content, like=before.hash), found.mode):
                yield name, found, content


def to_push(hold: wire.Hold, comment: str, tree: Tree, base: dict[str, File], mask: Mask) -> wire.Push:
    """Tracked files first, then the smallest, so that a stray build does not crowd out the source."""
    push, room = wire.Push(hold=hold, comment=mask.hide_in(comment)), PUSH_BYTES
    for name, found, content in differences(tree, base):
        shown = mask.hide_in(storable(name))
        if not found:
            push.removed.append(name)
        elif isinstance(content, OcxError):
            push.left_out[shown] = mask.hide_in(storable(str(content)))
        elif mask.spans(content) or mask.spans(storable(name).encode()):
            push.left_out[shown] = "It holds a secret."
        elif shown != name:
            push.left_out[shown] = "Its name is not UTF-8."
        elif len(content) > room or len(push.files) >= PUSH_FILES:
            push.left_out[shown] = f"A run may change {PUSH_FILES:,} files and {PUSH_BYTES >> 20} MiB."
        else:
            push.files[name] = wire.Change(content=content, mode=found.mode)
            room -= len(content)
    return push
