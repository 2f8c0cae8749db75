"""A folder that a running program may be changing. Each step is opened on its own, so no link is ever followed."""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ocxlib.errors import NotFound, OcxError
from ocxlib.fossil.artifacts import File
from ocxlib.fossil.cards import name_of

from .ignore_rules import Rules

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_RULES_BYTES = 4 << 20
_DEEPEST = 100
_MOST_SOUGHT = 100


class Found(NamedTuple):
    mode: str
    """`x` for an executable, `l` for a link, `d` for a folder that is too deep to enter."""
    size: int


class Checkout(NamedTuple):
    """What a tree began as."""

    files: Mapping[str, File]
    read: Callable[[File], bytes]

    def content(self, name: str) -> bytes | None:
        file = self.files.get(name)
        return self.read(file) if file and file.plain_mode != "l" else None


IgnoreCheck = Callable[[str, bool], bool]
"""Whether to ignore a path, given whether it is a folder."""


class Tree:
    def __init__(
        self,
        top: Path,
        owner: int | None = None,
        tracked: Collection[str] = (),
        ignore: str = "",
        checkout: Checkout | None = None,
        cached: Collection[str] = (),
    ) -> None:
        """`ignore` is the repository's ignore-glob. As in Fossil, a file in the tree overrides it.

        The `cached` paths are ignored whatever the rules say.
        """
        self._top, self._owner, self._tracked, self._ignore = top, owner, tracked, ignore
        self._tracked_folders = {name[: slash.start()] for name in tracked for slash in re.finditer("/", name)}
        self._checkout, self._cached = checkout, cached
        self.still_ignored: set[str] = set()
        """What the last listing passed over only because of a rule that has since been deleted."""

    def files(self) -> dict[str, Found]:
        """All but the ignored ones. A file that is already checked in is never ignored, even once it has moved."""
        self.still_ignored = set()
        ignores = self._ignore_check()
        files = dict(self._listed(ignores))
        return dict(sorted((files | self._moved_while_ignored(files, ignores)).items()))

    def ignores(self, name: str) -> bool:
        return name not in self._tracked and _is_within(name, self._ignore_check())

    def _ignore_check(self) -> IgnoreCheck:
        """The checkout's rules last unless a `!` overrides them, so deleting .gitignore does not check in .env."""
        now = Rules(self._rules_file, self._ignore)
        first = Rules(self._checkout.content, self._ignore) if self._checkout else None

        def ignores(name: str, is_folder: bool) -> bool:
            verdict = name in self._cached or now.verdict(name, is_folder)
            if verdict is None and first and first.verdict(name, is_folder):
                self.still_ignored |= set() if name in self._tracked or name in self._tracked_folders else {name}
                return True
            return bool(verdict)

        return ignores

    def _rules_file(self, name: str) -> bytes | None:
        try:
            with self._file(name, os.O_RDONLY):
                pass
        except OcxError:  # git, too, passes over one that is a link or a folder
            return None
        return self.read(name, _RULES_BYTES)

    def _moved_while_ignored(self, files: dict[str, Found], ignores: IgnoreCheck) -> dict[str, Found]:
        """Files that were tracked in spite of a rule, and that a rule names in their new folder too."""
        gone: dict[str, set[str]] = {}
        folders = set()
        for name, file in self._checkout.files.items() if self._checkout else ():
            if name not in files and _is_within(name, ignores):
                *steps, leaf = name.split("/")
                gone.setdefault(leaf, set()).add(file.hash)
                folders.update(steps)

        def is_irrelevant(name: str, is_folder: bool) -> bool:
            """A like file in another ignored folder, such as node_modules, is no move."""
            leaf = name.rpartition("/")[2]
            return (leaf not in folders and ignores(name, True)) if is_folder else leaf not in gone

        candidates = self._listed(is_irrelevant) if gone else ()
        return {
            name: found
            for name, found in candidates
            if name not in files and self.hash_among(name, found, gone.get(name.rpartition("/")[2], ()))
        }

    def moved_to_ignored(self, removed: list[str]) -> list[str]:
        """Of these tracked files, those whose content is now at an ignored path. It looks for only the first few."""
        if not self._checkout or not removed:
            return []
        files = [self._checkout.files[name] for name in removed[:_MOST_SOUGHT]]
        sizes = {len(self._checkout.read(file)) for file in files} - {0}
        hashes, listed = {file.hash for file in files}, self.files()
        met = {
            self.hash_among(name, found, hashes)
            for name, found in self._listed(lambda *_: False)
            if found.size in sizes and name not in listed
        }
        return [file.path for file in files if file.hash in met]

    def ignored_beside(self, removed: list[str]) -> list[str]:
        """New files beside a removed one that was tracked in spite of a rule. It may have been renamed and edited."""
        ignores = self._ignore_check()
        folders = {name.rpartition("/")[0] for name in removed[:_MOST_SOUGHT] if _is_within(name, ignores)}
        found = self._listed(lambda name, is_folder: is_folder and name not in self._tracked_folders) if folders else ()
        beside = (name for name, _ in found if name.rpartition("/")[0] in folders and name not in self._tracked)
        return sorted(name for name in beside if _is_within(name, ignores))

    def _listed(self, ignores: IgnoreCheck) -> Iterator[tuple[str, Found]]:
        with self._parent("x") as (top, _):
            yield from self._walk(top, "", ignores, ignored=False)

    def _walk(self, folder: int, prefix: str, ignores: IgnoreCheck, ignored: bool) -> Iterator[tuple[str, Found]]:
        for leaf in os.listdir(folder):
            name = prefix + leaf
            with suppress(FileNotFoundError, NotADirectoryError, NotFound):  # changed meanwhile
                found = os.stat(leaf, dir_fd=folder, follow_symlinks=False)
                is_folder = stat.S_ISDIR(found.st_mode)
                skip = (is_folder or name not in self._tracked) and (ignored or ignores(name, is_folder))
                if is_folder and (not skip or name in self._tracked_folders):
                    if name.count("/") >= _DEEPEST:
                        yield name, Found("d", 0)
                        continue
                    with self._opened(leaf, folder, name) as inner:
                        yield from self._walk(inner, f"{name}/", ignores, skip)
                elif (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)) and not skip:
                    yield (
                        name,
                        Found("l" if stat.S_ISLNK(found.st_mode) else "x" * bool(found.st_mode & 0o100), found.st_size),
                    )

    @contextmanager
    def _opened(self, leaf: str, folder: int | None, name: str, flags: int = _FOLDER) -> Iterator[int]:
        try:
            descriptor = os.open(leaf, flags, 0o644, dir_fd=folder)
        except FileNotFoundError as error:
            raise NotFound(f"There is no {name[:200]}. Call file_list to see what there is.") from error
        except (OSError, ValueError) as error:
            is_link = getattr(error, "errno", 0) in (errno.ELOOP, errno.ENOTDIR)
            cause = (
                "is or leads through a link or a file"
                if is_link
                else f"cannot be opened ({getattr(error, 'strerror', error)})"
            )
            raise OcxError(f"{name[:200]} {cause}. Name a plain file.") from error
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def _parent(self, name: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
        *steps, leaf = name.split("/")
        if {"", ".", ".."} & {*steps, leaf} or len(steps) > _DEEPEST:
            raise OcxError(f'"{name[:200]}" is not a path inside the checkout. Give one such as src/main.py.')
        with ExitStack() as opened:
            folder = opened.enter_context(self._opened(str(self._top), None, "checkout"))
            for step in steps:
                with suppress(OSError, ValueError):
                    if make:
                        os.mkdir(step, 0o755, dir_fd=folder)
                        self._chown(step, folder)
                folder = opened.enter_context(self._opened(step, folder, name))
            yield folder, leaf

    def _chown(self, leaf: str, folder: int) -> None:
        if self._owner:
            os.chown(leaf, self._owner, self._owner, dir_fd=folder, follow_symlinks=False)

    @contextmanager
    def _file(self, name: str, flags: int) -> Iterator[int]:
        with (
            self._parent(name, make=bool(flags & os.O_CREAT)) as (folder, leaf),
            self._opened(leaf, folder, name, flags | os.O_NOFOLLOW | os.O_NONBLOCK) as descriptor,
        ):
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise OcxError(f"{name[:200]} is no plain file. Call file_list to see what there is.")
            yield descriptor

    def read(self, name: str, most: int) -> bytes:
        with self._file(name, os.O_RDONLY) as descriptor, open(descriptor, "rb", closefd=False) as file:
            content = file.read(min(most, os.fstat(descriptor).st_size) + 1)
        if len(content) > most:
            raise OcxError(f"{name[:200]} is larger than {most >> 10:,} KiB, which is too large for this.")
        return content

    def content(self, name: str, found: Found) -> bytes:
        """A link's is its target."""
        if found.mode == "d":
            raise OcxError(f"{name[:200]} lies more than {_DEEPEST} folders deep. Move it up.")
        if found.mode != "l":
            return self.read(name, found.size + (1 << 20))
        with self._parent(name) as (folder, leaf):
            return os.readlink(os.fsencode(leaf), dir_fd=folder)

    def hash_among(self, name: str, found: Found, hashes: Collection[str], kinds: Iterable[str] = ()) -> str:
        """Its hash if that is one of these, and if it can be read. `kinds` has one of each length that they have."""
        with suppress(OcxError, OSError):
            for like in kinds or {len(each): each for each in hashes}.values():
                if (digest := self._hash(name, found, like)) in hashes:
                    return digest
        return ""

    def _hash(self, name: str, found: Found, like: str) -> str:
        if found.size < 1 << 20:
            return name_of(self.content(name, found), like)
        with self._file(name, os.O_RDONLY) as descriptor, open(descriptor, "rb", closefd=False) as file:
            return hashlib.file_digest(file, "sha1" if len(like) == 40 else "sha3_256").hexdigest()

    def write(self, name: str, content: bytes) -> None:
        with self._file(name, os.O_WRONLY | os.O_CREAT) as descriptor, open(descriptor, "wb", closefd=False) as file:
            if self._owner:
                os.fchown(descriptor, self._owner, self._owner)
            file.write(content)
            file.truncate()


def _is_within(name: str, ignores: IgnoreCheck) -> bool:
    """Whether a file is ignored, or one of its folders."""
    return any(ignores(name[: slash.start()], True) for slash in re.finditer("/", name)) or ignores(name, False)
