"""A folder that a running program may be changing. Each step is opened on its own, so no link is ever followed."""

import errno
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ocxweb.errors import NotFound, OcxError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEVER = ("*.fslckout", "*_FOSSIL_", ".git", "*/.git")
_DEEPEST = 100


class Found(NamedTuple):
    mode: str
    """`x` for an executable, `l` for a link."""
    size: int


class Tree:
    def __init__(self, top: Path, owner: int | None = None, tracked: Collection[str] = (), ignore: str = "") -> None:
        """`ignore` is the repository's ignore-glob. As in Fossil, a file in the tree overrides it."""
        self._top, self._owner, self._tracked, self._ignore = top, owner, tracked, ignore
        self._tracked_folders = {name[: slash.start()] for name in tracked for slash in re.finditer("/", name)}

    def files(self) -> dict[str, Found]:
        """All but the ignored ones. A file that is already checked in is never ignored."""
        text = self._ignore
        with suppress(OcxError):
            text = self.read(".fossil-settings/ignore-glob", 1 << 16).decode(errors="replace")
        words = re.findall(
            r""""([^"]*)"|'([^']*)'|([^\s,]+)""", re.sub(r"(?m)^\s*#.*", "", text.removeprefix("\ufeff"))
        )
        globs = [*_NEVER, *("".join(word).replace("[^", "[!") for word in words[:1000])]
        with self._parent("x") as (top, _):
            return dict(sorted(self._walk(top, "", globs, ignored=False)))

    def _walk(self, folder: int, prefix: str, globs: list[str], ignored: bool) -> Iterator[tuple[str, Found]]:
        for leaf in os.listdir(folder):
            name = prefix + leaf
            with suppress(FileNotFoundError, NotADirectoryError):  # changed meanwhile
                found = os.stat(leaf, dir_fd=folder, follow_symlinks=False)
                spellings = (name, f"{name}/") if stat.S_ISDIR(found.st_mode) else (name,)
                skip = ignored or any(fnmatchcase(each, glob) for glob in globs for each in spellings)
                if stat.S_ISDIR(found.st_mode) and (not skip or name in self._tracked_folders):
                    if name.count("/") < _DEEPEST:
                        with self._opened(leaf, folder, name) as inner:
                            yield from self._walk(inner, f"{name}/", globs, skip)
                elif (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)) and (
                    not skip or name in self._tracked
                ):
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
                        self._give(step, folder)
                folder = opened.enter_context(self._opened(step, folder, name))
            yield folder, leaf

    def _give(self, leaf: str, folder: int) -> None:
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
        if found.mode != "l":
            return self.read(name, found.size + (1 << 20))
        with self._parent(name) as (folder, leaf):
            return os.readlink(os.fsencode(leaf), dir_fd=folder)

    def write(self, name: str, content: bytes) -> None:
        with self._file(name, os.O_WRONLY | os.O_CREAT) as descriptor, open(descriptor, "wb", closefd=False) as file:
            if self._owner:
                os.fchown(descriptor, self._owner, self._owner)
            file.write(content)
            file.truncate()
