"""The wire format of `git push`, as gitprotocol-pack describes it. Git's own server would update refs, not Fossil."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from core.accounts.people import Actor
from ocxlib import atomic_files
from ocxlib.errors import OcxError

from . import git, pushes

LARGEST_PACK = 1 << 30
_MOST_LINES = 1000
_COMMAND = re.compile(rb"([0-9a-f]{40}) ([0-9a-f]{40}) ([^\0\n]+)")
_DAMAGED = "The request was damaged on its way. Push again."
_BAND_BYTES = 60_000


def _line(content: bytes) -> bytes:
    return b"%04x%s" % (len(content) + 4, content)


def advertisement(served: Path) -> bytes:
    """Without `delete-refs`, git would not show why a deletion is refused."""
    refs = [b"%s %s" % (to.encode(), ref) for ref, to in git.refs(served).items()]
    first, *rest = refs or [pushes.NOTHING.encode() + b" capabilities^{}"]
    lines = [first + b"\0report-status delete-refs side-band-64k ofs-delta object-format=sha1", *rest]
    return b"".join(
        [_line(b"# service=git-receive-pack\n"), b"0000", *(_line(each + b"\n") for each in lines), b"0000"]
    )


def _lines(body: IO[bytes]) -> Iterator[bytes]:
    for _ in range(_MOST_LINES + 1):
        if not re.fullmatch(rb"0000|(?!000[1-3])[0-9a-f]{4}", size := body.read(4)):
            raise OcxError(_DAMAGED)
        if size == b"0000":
            return
        yield body.read(int(size, 16) - 4)
    raise OcxError(f"A push may have {_MOST_LINES:,} branches and tags. Push fewer at a time.")


def answer(actor: Actor, served: Path, body: IO[bytes]) -> bytes:
    lines = [each for each in _lines(body) if not each.startswith(b"shallow ")]
    if not all(found := [_COMMAND.match(each) for each in lines]):
        raise OcxError(_DAMAGED)
    if not lines:  # before a large push, git tries its token with an empty one
        return b""
    commands = [pushes.Command(each[1].decode(), each[2].decode(), each[3]) for each in filter(None, found)]
    with atomic_files.temporary(served.parent, is_folder=True) as folder:
        try:
            _save(body, folder / "pack")
            pushes.unpack(folder / "received.git", served, folder / "pack")
            refusals, said = pushes.apply(actor, folder / "received.git", commands)
        except OcxError as error:
            refusals, said = {each.ref: str(error) for each in commands}, []
    results = (
        b"ng %s %s\n" % (ref, " ".join(refusals[ref].split()).encode()) if ref in refusals else b"ok %s\n" % ref
        for _, _, ref in commands
    )
    report = b"".join([*map(_line, [b"unpack ok\n", *results]), b"0000"])
    if b"side-band-64k" not in lines[0]:
        return report
    parts = [b"\2%s\n" % each.encode() for each in said]
    parts += [b"\1" + report[at : at + _BAND_BYTES] for at in range(0, len(report), _BAND_BYTES)]
    return b"".join([*map(_line, parts), b"0000"])


def _save(body: IO[bytes], path: Path) -> None:
    with path.open("wb") as file:
        while chunk := body.read(1 << 20):
            if file.tell() + len(chunk) > LARGEST_PACK:
                raise OcxError(f"a push may have {LARGEST_PACK >> 20:,} MiB. Push an earlier commit first")
            file.write(chunk)
