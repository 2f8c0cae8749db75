"""Read the fetched repository: its refs, its commits, and what each one changes."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from . import git
from .trees import Difference, Node

_HEADS, _ORIGIN = b"refs/heads/", b"refs/remotes/origin/"


@dataclass(frozen=True)
class Upstream:
    store: Path
    parents: dict[str, list[str]]
    """By commit, and parents come before their children."""
    heads: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    """The commits of those that name one."""
    all_tags: dict[bytes, tuple[str, str]] = field(default_factory=dict)
    """Each one's own id, and that of its commit if it names one."""
    of_origin: set[str] = field(default_factory=set)
    """The heads that a clone has only as `origin/NAME`."""


class Commit(NamedTuple):
    author: str
    committer: str
    message: str


def parents_of(store: Path, *revisions: str, stdin: bytes = b"") -> dict[str, list[str]]:
    lines = git.run(store, "rev-list", "--topo-order", "--reverse", "--parents", *revisions, stdin=stdin).decode()
    return {commit: list(dict.fromkeys(rest)) for commit, *rest in map(str.split, lines.splitlines())}


def read(store: Path, *, is_clone: bool = False) -> Upstream:
    """A clone has most of its branches only as `origin/NAME`. One of its own of that name comes first."""
    refs = git.refs(store, "refs/heads", "refs/tags")
    listed = git.refs(store, _ORIGIN.decode()) if is_clone else {}
    named = {_HEADS + ref.removeprefix(_ORIGIN): to for ref, to in listed.items() if ref != _ORIGIN + b"HEAD"}
    of_origin = {ref.removeprefix(_HEADS).decode(errors="replace") for ref in named.keys() - refs.keys()}
    refs = named | refs
    tips = "".join(f"{each}\n" for each in refs.values()).encode()
    found = Upstream(store, parents_of(store, "--stdin", stdin=tips), of_origin=of_origin)
    asked = "".join(f"{each}^{{}}\n" for each in refs.values()).encode()
    peeled = git.run(store, "cat-file", "--batch-check=%(objectname)", stdin=asked).decode().splitlines()
    for (ref, own), target in zip(refs.items(), peeled, strict=True):
        _, kind, exact = ref.split(b"/", 2)
        name, commit = exact.decode(errors="replace"), target * (target in found.parents)
        if kind == b"tags":
            found.all_tags[exact] = own, commit
        if commit:
            (found.heads if kind == b"heads" else found.tags)[name] = commit
    return found


def changes(upstream: Upstream, commits: Sequence[str]) -> Iterator[tuple[str, list[Difference]]]:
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
                old_mode, mode, old, new, _ = word[1:].split()
                changed.append(Difference(next(words), _node(old_mode, old), _node(mode, new)))
            yield commit, changed


def _node(mode: bytes, name: bytes) -> Node | None:
    return Node(mode, name.decode()) if int(mode) else None


def _words(stream: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while chunk := stream.read(1 << 16):
        *whole, rest = (rest + chunk).split(b"\0")
        yield from whole


def describe(commit: bytes) -> Commit:
    """In the text that Fossil shows."""
    text = commit.decode(errors="replace")
    if named := re.search(rb"^encoding (\S+)$", commit.partition(b"\n\n")[0], re.MULTILINE):
        with suppress(LookupError, ValueError):
            text = commit.decode(named[1].decode()).encode().decode()
    head, _, message = text.replace("\0", "").partition("\n\n")
    fields = {key: value for key, _, value in (line.partition(" ") for line in head.split("\n"))}
    return Commit(fields.get("author", ""), fields.get("committer", ""), message)
