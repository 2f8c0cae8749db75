"""A run's files on the node: its checkout, its home and its /tmp.

Nothing here follows a link: a check-in or a program may point one anywhere on the host.
"""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from ocxweb.errors import OcxError
from ocxweb.fossil import checkins
from ocxweb.fossil.artifacts import File
from ocxweb.fossil.repository import Missing, Repository
from ocxweb.protocol.strict_json import storable
from ocxweb.protocol.words import KEPT_BYTES, KEPT_FILES

_KEPT_NAME_LENGTH = 300


class TooMuchKept(OcxError):
    pass


def payload_owner() -> int | None:
    """The uid and gid that containers run under on the host, if they are not the node's own."""
    if os.geteuid():
        return None
    typed = os.environ.get("OCX_CONTAINER_UID", "").strip() or "65534"
    if not typed.isdecimal() or not 0 < int(typed) < 2**31:
        raise OcxError("OCX_CONTAINER_UID must be a user id other than 0. Correct it, or unset it for nobody's.")
    return int(typed)


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.src, self.home, self.tmp = root / "src", root / "home", root / "tmp"
        self._owner = payload_owner()

    def create(self) -> None:
        self.root.mkdir(0o700)
        for folder in (self.src, self.home, self.tmp):
            folder.mkdir()
            self._give(folder)

    def hand_over(self) -> None:
        """Until now only the node could enter."""
        self._give(self.root)

    def _give(self, path: Path) -> None:
        if self._owner:
            os.chown(path, self._owner, self._owner, follow_symlinks=False)

    def put(self, top: Path, name: str, content: bytes, mode: str = "") -> None:
        path = top / name
        for parent in reversed(PurePosixPath(name).parents[:-1]):
            if not (top / parent).exists():
                (top / parent).mkdir()
                self._give(top / parent)
        if mode == "l":
            path.symlink_to(os.fsdecode(content))
        else:
            with path.open("xb") as file:
                file.write(content)
                os.fchmod(file.fileno(), 0o755 if mode == "x" else 0o644)
        self._give(path)

    def check_out(self, repository: Repository, checkin: str, disk_mb: int) -> None:
        """Raises Missing before it writes anything, unless a delta's base is what is missing."""
        with repository.snapshot():
            files = checkins.files(repository, checkin)
            _check_paths(files)
            sizes = {blob.hash: blob.size for blob in repository.blobs({file.hash for file in files})}
            if absent := [file.path for file in files if file.hash not in sizes]:
                raise Missing(f"{len(absent)} of its files have not arrived, such as {absent[0][:200]}. Push them.")
            if sum(sizes[file.hash] for file in files) > disk_mb << 20:
                raise OcxError(f"Its files are larger than disk_mb ({disk_mb}). Raise that limit.")
            for file in files:
                try:
                    self.put(
                        self.src, file.path, repository.read(file.hash), "l" if "l" in file.mode else file.mode[:1]
                    )
                except (OSError, ValueError) as error:
                    raise OcxError(
                        f"{file.path[:200]} cannot be written: {getattr(error, 'strerror', error)}."
                    ) from error

    def size(self) -> int:
        """In bytes on the disk. `du` copes with trees too deep for a path."""
        command = ["du", "-sx", "--block-size=1", str(self.root)]
        measured = subprocess.run(command, capture_output=True)
        if measured.returncode and not self._owner:
            self._unlock()
            measured = subprocess.run(command, capture_output=True)
        return int(measured.stdout.partition(b"\t")[0] or 0)

    def _unlock(self) -> None:
        """A program can make its files unreadable, even to the node's account."""
        subprocess.run(["chmod", "-R", "u+rwX", str(self.root)], capture_output=True)

    def kept(self, globs: list[str]) -> dict[str, bytes]:
        """Call it only once the container is gone."""
        if not globs:
            return {}
        if not self._owner:
            self._unlock()
        globs = [*globs, *(glob.replace("**/", "") for glob in globs)]
        found = sorted(each for each in self._files() if any(fnmatchcase(each[0], glob) for glob in globs))
        if len(found) > KEPT_FILES or sum(size for _, size in found) > KEPT_BYTES:
            raise TooMuchKept(f"The files to keep are more than {KEPT_FILES} or larger than {KEPT_BYTES >> 20} MiB")
        return {storable(name)[-_KEPT_NAME_LENGTH:]: (self.src / name).read_bytes() for name, _ in found}

    def _files(self) -> Iterator[tuple[str, int]]:
        folders = [""]
        while folders:
            folder = folders.pop()
            with suppress(OSError), os.scandir(self.src / folder) as entries:
                for entry in entries:
                    found = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(found.st_mode):
                        folders.append(f"{folder}{entry.name}/")
                    elif stat.S_ISREG(found.st_mode):
                        yield folder + entry.name, found.st_size

    def remove(self) -> None:
        with suppress(OSError, RecursionError):
            shutil.rmtree(self.root)
        if self.root.exists():
            if not self._owner:
                self._unlock()
            subprocess.run(["rm", "-rf", str(self.root)], check=True)


def _check_paths(files: list[File]) -> None:
    paths = {file.path for file in files}
    for path in paths:
        parts = path.split("/")
        if {"", ".", ".."} & set(parts) or any("/".join(parts[:end]) in paths for end in range(1, len(parts))):
            raise OcxError(f"Its path {path[:200]} leads through a link or a file, or out of the checkout. Remove it.")
