"""Read and write git's objects byte for byte. `git fast-import` can write no signature, and mends what it finds odd."""

import hashlib
import struct
import subprocess
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from . import git

Kind = Literal["commit", "tree", "blob", "tag"]
KINDS: tuple[Kind, ...] = ("commit", "tree", "blob", "tag")
"""In the order of their numbers in a pack."""
_PACK_BYTES = 16 << 20


def id_of(kind: Kind, content: bytes) -> str:
    return hashlib.sha1(b"%s %d\0%s" % (kind.encode(), len(content), content), usedforsecurity=False).hexdigest()


class Objects:
    def __init__(self, store: Path, process: "subprocess.Popen[bytes]") -> None:
        self._store, self._in, self._out = store, git.pipe(process.stdin), git.pipe(process.stdout)
        self._added: dict[str, tuple[Kind, bytes]] = {}
        self._bytes = 0

    def find(self, name: str, largest: int = 1 << 30) -> tuple[Kind, bytes] | None:
        """None if there is no such object, or if it is larger."""
        if name in self._added:
            return self._added[name]
        self._in.write(f"{name}\n".encode())
        self._in.flush()
        if len(head := self._out.readline().decode().split()) != 3:
            if head[1:] == ["missing"]:
                return None
            raise git.failure("cat-file", b"")
        if (size := int(head[2])) > largest:
            for left in range(size + 1, 0, -(1 << 20)):
                self._out.read(min(left, 1 << 20))
            return None
        content = self._out.read(size)
        if self._out.read(1) != b"\n":
            raise git.failure("cat-file", b"")
        return next(kind for kind in KINDS if kind == head[1]), content

    def read(self, name: str) -> bytes:
        if not (found := self.find(name)):
            raise git.failure("cat-file", f"the object {name} is missing".encode())
        return found[1]

    def tree_of(self, commit: str) -> str:
        return self.read(commit)[5:45].decode()

    def add(self, kind: Kind, content: bytes) -> str:
        """It can be read at once. It is stored at the next `flush`."""
        self._added[name := id_of(kind, content)] = kind, content
        self._bytes += len(content) + 200
        return name

    @property
    def is_full(self) -> bool:
        return self._bytes > _PACK_BYTES

    def flush(self) -> None:
        if self._added:
            pack = b"".join([b"PACK", struct.pack(">II", 2, len(self._added)), *map(_packed, self._added.values())])
            checksum = hashlib.sha1(pack, usedforsecurity=False).digest()
            git.run(self._store, "index-pack", "--stdin", stdin=pack + checksum)
        self.discard()

    def discard(self) -> None:
        self._added, self._bytes = {}, 0


def _packed(found: tuple[Kind, bytes]) -> bytes:
    kind, content = found
    size, head = len(content) >> 4, [(KINDS.index(kind) + 1) << 4 | len(content) & 15]
    while size:
        head[-1] |= 0x80
        head.append(size & 0x7F)
        size >>= 7
    return bytes(head) + zlib.compress(content, 1)


@contextmanager
def opened(store: Path) -> Iterator[Objects]:
    with git.started(store, "cat-file", "--batch", stderr=subprocess.DEVNULL) as process:
        yield Objects(store, process)
