"""A release's files as one tar archive, named by its SHA-256. The same files always give the same bytes."""

import hashlib
import io
import os
import re
import shutil
import tarfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from . import atomic_files, paths
from .errors import OcxError
from .protocol.constants import RELEASE_BYTES, RELEASE_FILES
from .protocol.strict_json import storable
from .protocol.toolchains import IN_RELEASE

LARGEST = RELEASE_BYTES + RELEASE_FILES * 4096
"""With tar's own headers."""
_LINK_HOPS = 40


class BadArchive(OcxError):
    """The files cannot be a release, or are no longer whole."""


class NoRoom(OcxError):
    pass


class Entry(NamedTuple):
    name: str
    mode: str
    """`x` for an executable, `l` for a link, whose content is its target."""
    size: int
    open: Callable[[], IO[bytes]]


def folder_of(project: str) -> Path:
    return paths.inside(f"releases/{project}")


def path_of(project: str, digest: str) -> Path:
    return folder_of(project) / f"{digest}.tar"


def pack(entries: Iterable[Entry], folder: str, into: IO[bytes], toolchain: bytes = b"") -> None:
    """Packs those that lie in `folder`, where "." is all. `toolchain` is the solution that built them."""
    prefix = "" if folder == "." else f"{folder}/"
    chosen = sorted((entry for entry in entries if entry.name.startswith(prefix)), key=lambda entry: entry.name)
    if not chosen:
        what = f'The folder "{folder}" is missing, empty or a link' if prefix else "There are no files"
        raise BadArchive(f'{what}, so there is nothing to release. Check the app\'s "folder" and "build".')
    ours = prefix + IN_RELEASE  # the app host installs what it names, so no check-in or build may supply it
    chosen = [entry for entry in chosen if not f"{entry.name}/".startswith(f"{ours}/")]
    chosen += [Entry(ours, "", len(toolchain), lambda: io.BytesIO(toolchain))] if toolchain else []
    _check_size([entry.size for entry in chosen])
    with tarfile.open(fileobj=into, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for entry in chosen:
            member = tarfile.TarInfo(entry.name.removeprefix(prefix))
            with entry.open() as content:
                if entry.mode == "l":
                    member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(content.read())
                    tar.addfile(member)
                else:
                    member.size, member.mode = entry.size, 0o755 if entry.mode == "x" else 0o644
                    tar.addfile(member, content)


def digest_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := file.read(1 << 20):
        digest.update(chunk)
    return digest.hexdigest()


def store(project: str, write: Callable[[IO[bytes]], None]) -> str:
    return store_in(folder_of(project), write)


def store_in(folder: Path, write: Callable[[IO[bytes]], None]) -> str:
    """Returns the digest once the bytes are on the disk. Storing them again repairs a damaged copy."""
    try:
        with atomic_files.temporary(folder) as temp, temp.open("w+b") as file:
            write(file)
            file.seek(0)
            digest = digest_of(file)
            os.fsync(file.fileno())
            temp.replace(folder / f"{digest}.tar")
    except OSError as error:
        raise NoRoom(f"The server cannot store the archive: {error.strerror}. Fix that, and ask again.") from error
    return digest


@contextmanager
def verified(project: str, digest: str) -> Iterator[tarfile.TarFile]:
    """Opens an archive that matches its name, and that is safe to unpack. Its links may lead anywhere."""
    again = "Stage its check-in again."
    try:
        file = path_of(project, digest).open("rb")
    except FileNotFoundError as error:
        raise BadArchive(f"The archive {digest[:10]} was cleaned up, or is lost. {again}") from error
    with file:
        if digest_of(file) != digest:
            raise BadArchive(f"The archive {digest[:10]} is damaged on disk: it does not match its hash. {again}")
        file.seek(0)
        try:
            with tarfile.open(fileobj=file, mode="r:") as tar:
                check(tar.getmembers())
                yield tar
        except tarfile.TarError as error:
            raise BadArchive(f"The archive {digest[:10]} cannot be read ({error}). {again}") from error


def unpack(tar: tarfile.TarFile, top: Path, without: Collection[str] = ()) -> None:
    made = {top}
    for member in (each for each in tar if each.name not in without):
        path = top / member.name
        for parent in reversed(path.parents[: member.name.count("/")]):
            if parent not in made:
                parent.mkdir()
                parent.chmod(0o755)
                made.add(parent)
        if member.issym():
            path.symlink_to(member.linkname)
        elif content := tar.extractfile(member):
            with path.open("xb") as file:
                shutil.copyfileobj(content, file)
                os.fchmod(file.fileno(), 0o755 if member.mode & 0o100 else 0o644)


def listing(tar: tarfile.TarFile) -> dict[str, tuple[int, str]]:
    """Each file's size, and something that changes whenever the file does."""
    found = {}
    for member in tar:
        content = None if member.issym() else tar.extractfile(member)
        found[storable(member.name)] = (
            member.size,
            f"{member.mode} {digest_of(content) if content else member.linkname}",
        )
    return found


def folders(paths: Iterable[str]) -> set[str]:
    """All that hold one of the paths, at any depth."""
    return {path[: slash.start()] for path in paths for slash in re.finditer("/", path)}


def path_error(paths: Collection[str]) -> str | None:
    """A path that leads out of its tree, or through one of the others."""
    for path in paths:
        parts = path.split("/")
        if {"", ".", ".."} & set(parts) or any("/".join(parts[:end]) in paths for end in range(1, len(parts))):
            return storable(path[:200])
    return None


def _check_size(sizes: list[int]) -> None:
    if len(sizes) > RELEASE_FILES or sum(sizes) > RELEASE_BYTES:
        raise BadArchive(
            f"A release may have {RELEASE_FILES:,} files and {RELEASE_BYTES >> 20:,} MiB, and this one has "
            f'{len(sizes):,} files and {sum(sizes) >> 20:,} MiB. Narrow the app\'s "folder", or build less.'
        )


def check(members: list[tarfile.TarInfo]) -> None:
    """A node packed it, and a node's word is not taken for this."""
    _check_size([member.size for member in members])
    names = {member.name for member in members}
    if not members or len(names) < len(members) or not all(each.isreg() or each.issym() for each in members):
        raise BadArchive("The archive holds something other than files and links, each named once. Stage it again.")
    if any(each.issym() and not each.linkname for each in members):
        raise BadArchive("The archive holds a link that leads nowhere. Remove it.")
    if path := path_error(names):
        raise BadArchive(f"The path {path} leads through a link or a file, or out of the release. Remove it.")


def outward_links(tar: tarfile.TarFile) -> dict[str, str]:
    """Those that leave the release or never end, with their targets. They are harmless only inside a container."""
    links = {member.name: member.linkname for member in tar if member.issym()}
    return {name: target for name, target in links.items() if not _stays_inside(name, links)}


def refuse_links(outward: dict[str, str]) -> None:
    for name, target in outward.items():
        shown = storable(f"{name[:200]} -> {target[:200]}")
        raise BadArchive(f"The link {shown} leaves the release, or never ends. Put a copy in its place.")


def _stays_inside(name: str, links: dict[str, str]) -> bool:
    """Follows it as the kernel would: `a/..` is not `.` where `a` is a link."""
    here: list[str] = []
    ahead, hops = name.split("/")[::-1], 0
    while ahead:
        step = ahead.pop()
        if step == "..":
            if not here:
                return False
            here.pop()
        elif (target := links.get("/".join([*here, step]))) is not None:
            hops += 1
            if not target or target.startswith("/") or hops > _LINK_HOPS:
                return False
            ahead += target.split("/")[::-1]
        elif step not in ("", "."):
            here.append(step)
    return True
