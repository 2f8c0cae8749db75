"""Pack a job's artifacts, and put those of the jobs that it needs into its checkout."""

import shutil
import tarfile
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import IO

from ocxlib import archives
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import RELEASE_BYTES, RELEASE_FILES
from ocxlib.sandbox.masking import Mask
from ocxlib.sandbox.workspace import Workspace

from . import kept_files


def pack(workspace: Workspace, globs: list[str], mask: Mask, into: IO[bytes]) -> tuple[str | None, str]:
    """Their digest, if there are any, and a note. Call it only once the container is gone."""
    entries, others, unmatched = kept_files.matching(workspace, globs)
    notes = [f'No file matches {kept_files.listed(unmatched, mask)} in "artifacts".'] * bool(unmatched)
    notes += [f"Only files and links are stored, so not {kept_files.listed(others, mask)}."] * bool(others)
    if len(entries) > RELEASE_FILES or sum(entry.size for entry in entries) > RELEASE_BYTES:
        raise OcxError(
            f'Its artifacts exceed {RELEASE_FILES:,} files or {RELEASE_BYTES >> 20:,} MiB. Narrow "artifacts".'
        )
    if not entries:
        return None, " ".join(notes)
    archives.pack(entries, ".", into)
    into.seek(0)
    if mask.is_in(into):
        raise OcxError('It wrote a secret into its artifacts, so none was stored. Narrow "artifacts".')
    into.seek(0)
    return archives.digest_of(into), " ".join(notes)


def unpack(workspace: Workspace, archives_in_order: Sequence[IO[bytes]], disk_mb: int) -> str:
    """They replace whatever is at their paths. Returns a line for the log if two of them hold one path."""
    room, seen, clashes = disk_mb << 20, set[str](), []
    for file in archives_in_order:
        file.seek(0)
        with tarfile.open(fileobj=file, mode="r:") as tar:
            archives.check(members := tar.getmembers())
            if (room := room - sum(member.size for member in members)) < 0:
                raise OcxError(f"The artifacts that it needs are larger than disk_mb ({disk_mb}). Raise that limit.")
            clashes += [member.name for member in members if member.name in seen]
            for member in members:
                seen.add(member.name)
                _put(workspace, tar, member)
    named = kept_files.listed(dict.fromkeys(clashes), Mask([]))
    return f"[ocx] Several of the jobs that it needs stored {named}. It has the last one's.\n" if clashes else ""


def _put(workspace: Workspace, tar: tarfile.TarFile, member: tarfile.TarInfo) -> None:
    """No link is followed, since the checkout or another job may have put one in the way."""
    for folder in reversed(PurePosixPath(member.name).parents[:-1]):
        if (path := workspace.src / folder).is_symlink() or path.is_file():
            path.unlink()
    path = workspace.src / member.name
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    if member.issym():
        workspace.put(workspace.src, member.name, member.linkname.encode(errors="surrogateescape"), "l")
    elif content := tar.extractfile(member):
        workspace.put(workspace.src, member.name, b"", "x" * bool(member.mode & 0o100))
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
