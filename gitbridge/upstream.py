"""Read the fetched repository: its refs, its commits, and what each one changes."""

import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from . import git


@dataclass(frozen=True)
class Upstream:
    store: Path
    parents: dict[str, list[str]]
    """By commit, and parents come before their children."""
    heads: dict[str, str]
    tags: dict[str, str]
    other_tags: list[str]
    """Those of something that is no commit."""


class Change(NamedTuple):
    path: bytes
    mode: str
    blob: str


class Commit(NamedTuple):
    author: str
    committer: str
    message: str


def read(store: Path) -> Upstream:
    lines = git.run(store, "rev-list", "--branches", "--tags", "--topo-order", "--reverse", "--parents").decode()
    parents = {commit: list(dict.fromkeys(rest)) for commit, *rest in map(str.split, lines.splitlines())}
    listed = git.run(store, "for-each-ref", "--format=%(objectname) %(refname)").splitlines()
    asked = b"".join(line[:40] + b"^{}\n" for line in listed)
    peeled = git.run(store, "cat-file", "--batch-check=%(objectname)", stdin=asked).decode().splitlines()
    found = Upstream(store, parents, {}, {}, [])
    for line, target in zip(listed, peeled, strict=True):
        _, kind, name = line.decode(errors="replace").split("/", 2)
        if target in parents:
            (found.heads if kind == "heads" else found.tags)[name] = target
        else:
            found.other_tags.append(name)
    return found


def changes(upstream: Upstream, commits: Sequence[str]) -> Iterator[tuple[str, list[Change]]]:
    """Against each one's first parent."""
    options = ("--stdin", "-r", "-z", "--root", "--always", "--no-renames", "--ignore-submodules=none")
    with tempfile.TemporaryFile(dir=upstream.store) as asked, tempfile.TemporaryFile(dir=upstream.store) as answer:
        asked.writelines(f"{' '.join([each, *upstream.parents[each][:1]])}\n".encode() for each in commits)
        asked.seek(0)
        with git.started(upstream.store, "diff-tree", *options, stdin=asked, stdout=answer) as process:
            said = process.communicate()[1]
        if process.returncode:
            raise git.failure("diff-tree", said)
        answer.seek(0)
        words = _words(answer)
        word = next(words, b"")
        while word:
            commit, changed = word.decode(), []
            while (word := next(words, b"")).startswith(b":"):
                _, mode, _, blob, _ = word.decode().split()
                changed.append(Change(next(words), mode, blob))
            yield commit, changed


def _words(stream: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while chunk := stream.read(1 << 16):
        *whole, rest = (rest + chunk).split(b"\0")
        yield from whole


class Objects:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._in, self._out = git.pipe(process.stdin), git.pipe(process.stdout)

    def content(self, name: str, largest: int = 1 << 30) -> bytes | None:
        """None if it is larger."""
        self._in.write(f"{name}\n".encode())
        self._in.flush()
        head = self._out.readline()
        if len(head.split()) != 3:
            raise git.failure("cat-file", head)
        size = int(head.split()[2])
        if size > largest:
            for left in range(size + 1, 0, -(1 << 20)):
                self._out.read(min(left, 1 << 20))
            return None
        content = self._out.read(size)
        if self._out.read(1) != b"\n":
            raise git.failure("cat-file", b"")
        return content

    def commit(self, name: str) -> Commit:
        raw = self.content(name) or b""
        text = raw.decode(errors="replace")
        if named := re.search(rb"^encoding (\S+)$", raw.partition(b"\n\n")[0], re.MULTILINE):
            with suppress(LookupError, ValueError):
                text = raw.decode(named[1].decode()).encode().decode()
        head, _, message = text.replace("\0", "").partition("\n\n")
        fields = {key: value for key, _, value in (line.partition(" ") for line in head.split("\n"))}
        return Commit(fields.get("author", ""), fields.get("committer", ""), message)


@contextmanager
def objects(store: Path) -> Iterator[Objects]:
    with git.started(store, "cat-file", "--batch", stderr=subprocess.DEVNULL) as process:
        yield Objects(process)
