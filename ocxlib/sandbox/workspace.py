"""A run's files on the node: its checkout, its home and its /tmp.

Nothing here follows a link: a check-in or a program may point one anywhere on the host.
"""

import ctypes
import io
import os
import shutil
import stat
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from ocxlib import archives, site
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from ocxlib.fossil.artifacts import File
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import HISTORY_FILES
from ocxlib.protocol.messages import Protect

from .checkout_cache import FEWEST_FILES, CheckoutCache

TOOLCHAIN = "/opt/toolchain"
"""Packages have it written into their files, and so has what is built with them. It must never change."""
PROGRAM = "/opt/program"
"""What a pattern's `install` has made. It is apart, so that an agent's Node need not be the project's."""
_CLOSE_ON_EXEC = 1
_FEW_FILES = 100
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass
class Toolchain:
    folder: Path
    variables: dict[str, str]
    solution: bytes
    """Its exact packages, as the text of a `Solution`."""


def container_uid() -> int | None:
    """The uid and gid that containers run under on the host, if they are not the node's own."""
    if os.geteuid():
        return None
    typed = site.variable("OCX_CONTAINER_UID") or "65534"
    if not typed.isdecimal() or not 0 < int(typed) < 2**31:
        raise OcxError("OCX_CONTAINER_UID must be a user id other than 0. Correct it, or unset it for nobody's.")
    return int(typed)


def memory_file(content: bytes) -> IO[bytes]:
    """For another process to read from its start."""
    # A Python that was built for old systems, as conda-forge's is, has no os.memfd_create.
    if (descriptor := _libc.memfd_create(b"ocx", _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    file = os.fdopen(descriptor, "w+b")
    file.write(content)
    file.seek(0)
    return file


def pipe(closes_reader: ExitStack, closes_writer: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    if owner := container_uid():
        os.fchown(reader, owner, owner)  # or the program could not open /dev/stdout
    return (
        closes_reader.enter_context(os.fdopen(reader, "rb", buffering=0)),
        closes_writer.enter_context(os.fdopen(writer, "wb", buffering=0)),
    )


def _size_if_small(tops: list[str]) -> int | None:
    """For a few files, starting `du` would take ten times as long as counting."""
    sizes: dict[tuple[int, int], int] = {}
    unseen = list(tops)
    with suppress(OSError):
        while unseen and len(sizes) + len(unseen) <= _FEW_FILES:
            found = os.lstat(path := unseen.pop())
            sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
            if stat.S_ISDIR(found.st_mode):
                with os.scandir(path) as entries:
                    unseen += (entry.path for entry in islice(entries, _FEW_FILES))
        return None if unseen else sum(sizes.values())
    return None


class Workspace:
    def __init__(self, root: Path, *, release: Path | None = None, volumes: dict[str, Path] | None = None) -> None:
        """An app has its `release`, read-only, in place of a checkout. `volumes` are folders by their mount points."""
        self.root, self.release, self.volumes = root, release, volumes or {}
        self.home_files: dict[str, str] = {}
        self.toolchain: Toolchain | None = None
        self.installed: Toolchain | None = None
        self.programs = root / "bin"
        self.has_cache = False
        """Whether all of its cache's paths are as an earlier run left them, under a key that has all its files."""
        self.src, self.home, self.tmp = release or root / "src", root / "home", root / "tmp"
        self._owner, self._has_history = container_uid(), False

    def create(self) -> None:
        self.root.mkdir(0o700)
        for name in ("src", "home", "tmp", *map(str, range(len(self.volumes)))):
            self._make_folder(self.root / name)
        for folder in self.volumes.values():
            self._chown(folder)

    def stand_in(self, folder: Path) -> Path:
        """Where root mounts a folder of the data folder, through which the containers' account cannot walk."""
        path = self.root / str(self.data_folders().index(folder))
        path.mkdir(exist_ok=True)
        return path

    def data_folders(self) -> list[Path]:
        return [*self.volumes.values(), *self.read_only().values()]

    def read_only(self) -> dict[str, Path]:
        """Folders by their mount points."""
        return {mount: each.folder for mount, each in ((TOOLCHAIN, self.toolchain), (PROGRAM, self.installed)) if each}

    def hand_over(self) -> None:
        """Until now only the node could enter."""
        self._chown(self.root)

    def _chown(self, path: Path) -> None:
        if self._owner:
            os.chown(path, self._owner, self._owner, follow_symlinks=False)

    def make_parents(self, top: Path, name: str) -> None:
        for parent in () if (top / name).parent.exists() else reversed(PurePosixPath(name).parents[:-1]):
            if not (top / parent).exists():
                self._make_folder(top / parent)

    def _make_folder(self, path: Path) -> None:
        path.mkdir()
        path.chmod(0o755)  # whatever the node's umask, since a build may pack the folder
        self._chown(path)

    def put(self, top: Path, name: str, content: bytes, mode: str = "") -> None:
        path = top / name
        self.make_parents(top, name)
        if mode == "l":
            path.symlink_to(os.fsdecode(content))
        else:
            with path.open("xb") as file:
                file.write(content)
                os.fchmod(file.fileno(), 0o755 if mode == "x" else 0o644)
        self._chown(path)

    def check_out(
        self,
        repository: Repository,
        checkin: str,
        disk_mb: int,
        protect: Protect | None = None,
        checkouts: Path | None = None,
    ) -> list[File]:
        """Raises Missing before it writes anything, unless a delta's base is what is missing.

        `checkouts` is where this project's last large checkout is kept.
        """
        with repository.snapshot():
            files = checkins.files(repository, checkin)
            if protect:
                original = [file for file in checkins.files(repository, protect.checkin) if protect.covers(file.path)]
                folders = archives.folders(file.path for file in original)
                files = original + [
                    file for file in files if not protect.covers(file.path) and file.path not in folders
                ]
            if path := archives.path_error({file.path for file in files}):
                raise OcxError(f"Its path {path} leads through a link or a file, or out of the checkout. Remove it.")
            sizes = checkins.sizes(repository, files)
            if sum(sizes[file.hash] for file in files) > disk_mb << 20:
                raise OcxError(f"Its files are larger than disk_mb ({disk_mb}). Raise that limit.")
            if checkouts and len(files) >= FEWEST_FILES:
                CheckoutCache(checkouts, self._owner).copy(files, self.src, partial(self._unpack, repository))
            else:
                self._unpack(repository, self.src, files)
        return files

    def _unpack(self, repository: Repository, top: Path, files: list[File]) -> None:
        for file in files:
            try:
                self.put(top, file.path, repository.read(file.hash), file.plain_mode)
            except (OSError, ValueError) as error:
                raise OcxError(f"{file.path[:200]} cannot be written: {getattr(error, 'strerror', error)}.") from error

    def add_history(self, tar: tarfile.TarFile) -> None:
        if taken := [name for name in HISTORY_FILES if os.path.lexists(self.src / name)]:
            raise OcxError(f'The checkout has a {taken[0]} of its own. Remove that, or the pattern\'s "history".')
        self._has_history = True
        archives.unpack(tar, self.src)
        for name in {str(each) for path in map(PurePosixPath, tar.getnames()) for each in (path, *path.parents)}:
            self._chown(self.src / name)

    def remove_history(self) -> None:
        """Once the container is gone, so that no release, artifact or kept file holds it."""
        if self._has_history:
            if not self._owner:
                self.unlock()
            subprocess.run(["rm", "-rf", "--", *HISTORY_FILES], cwd=self.src, check=True)

    def size(self) -> int:
        """In bytes on the disk. `du` copes with trees too deep for a path."""
        tops = [str(top) for top in (self.root, *self.volumes.values())]
        if (size := _size_if_small(tops)) is not None:
            return size
        command = ["du", "-sx", "--block-size=1", *tops]
        measured = subprocess.run(command, capture_output=True, env=os.environ | {"LC_ALL": "C"})
        if b"Permission denied" in measured.stderr:
            # The program is running, so nothing is changed but the folders that hide their size.
            hiding = ["-type", "d", "!", "-perm", "-u=rx", "-exec", "chmod", "u+rx", "{}", ";"]
            subprocess.run(["find", *tops, *hiding], capture_output=True)
            measured = subprocess.run(command, capture_output=True)
        return sum(int(line.partition(b"\t")[0]) for line in measured.stdout.splitlines())

    def unlock(self) -> None:
        """A program can make its files unreadable, even to the node's account."""
        subprocess.run(["chmod", "-R", "u+rwX", str(self.root)], capture_output=True)

    def entries(self, others: list[str], beginnings: tuple[str, ...] = ("",)) -> Iterator[archives.Entry]:
        """The files and links in the checkout. Call it only once the container is gone.

        `others` gets the path of each pipe or socket, and of each folder that cannot be read, which ends in a slash.
        A folder is passed over if no path in it could have one of the `beginnings`.
        """
        if not self._owner:
            self.unlock()
        folders = [""]
        while folders:
            folder = folders.pop()
            try:
                with os.scandir(self.src / folder) as entries:
                    listing = [(entry, entry.stat(follow_symlinks=False)) for entry in entries]
            except OSError:
                others.append(folder)
                continue
            for entry, found in listing:
                name = folder + entry.name
                if stat.S_ISDIR(found.st_mode):
                    if f"{name}/".startswith(beginnings) or any(each.startswith(f"{name}/") for each in beginnings):
                        folders.append(f"{name}/")
                elif stat.S_ISLNK(found.st_mode):
                    yield archives.Entry(name, "l", 0, partial(io.BytesIO, bytes(Path(entry).readlink())))
                elif stat.S_ISREG(found.st_mode):
                    mode = "x" if found.st_mode & stat.S_IXUSR else ""
                    yield archives.Entry(name, mode, found.st_size, partial(io.FileIO, entry.path))
                else:
                    others.append(name)

    def remove(self) -> None:
        with suppress(OSError, RecursionError):
            shutil.rmtree(self.root)
        if self.root.exists():
            if not self._owner:
                self.unlock()
            subprocess.run(["rm", "-rf", str(self.root)], check=True)
