"""What differs between two check-ins, within bounds."""

import difflib
from dataclasses import dataclass, field

from ocxweb.errors import OcxError

from . import checkins
from .artifacts import File
from .repository import Repository

TOO_LONG = "The diff is too long to show here."
_MODES = {"": "a plain file", "x": "executable", "l": "a link"}
_FILE_BYTES = 256 << 10
_FILE_LINES = 6000
_LINE_CHARACTERS = 400


@dataclass
class Change:
    path: str
    how: str
    """`added`, `removed` or `changed`."""
    lines: list[str] = field(default_factory=list)
    """As in a unified diff, without its first two."""
    note: str = ""
    """Why lines are left out."""
    mode: str = ""
    """What it has become, if that is news."""

    def unified(self) -> str:
        old, new = ("/dev/null" if self.how == absent else self.path for absent in ("added", "removed"))
        remarks = [f"\\ {each}" for each in (self.mode and f"It is {self.mode}.", self.note) if each]
        return "\n".join([f"--- {old}", f"+++ {new}", *self.lines, *remarks, ""])

    def fill(self, old: bytes, new: bytes, room: int) -> int:
        """Returns how many lines it took."""
        if max(len(old), len(new)) > _FILE_BYTES:
            return 0
        contents = old, new
        before, after = (content.decode(errors="replace").splitlines() for content in contents)
        if any(b"\0" in content for content in contents):
            self.note = "It is a binary file."
        elif max(len(before), len(after)) <= _FILE_LINES:
            lines = list(difflib.unified_diff(before, after, lineterm=""))[2:]
            self.lines = [line[:_LINE_CHARACTERS] + "\u2026" * (len(line) > _LINE_CHARACTERS) for line in lines[:room]]
            if len(lines) <= room:
                self.note = "" if lines else "It is empty, or only its mode or its line ends differ."
        return len(self.lines)


def how(before: object, after: object) -> str:
    return "added" if before is None else "removed" if after is None else "changed"


def between(repository: Repository, old: str | None, new: str, *, most_lines: int, under: str = "") -> list[Change]:
    """Every changed file is listed, and the first ones have their lines."""
    before, after = (
        {file.path: file for file in checkins.files(repository, name)} if name else {} for name in (old, new)
    )
    changes = []
    for path in sorted(before.keys() | after.keys()):
        pair = before.get(path), after.get(path)
        if pair[0] != pair[1] and (not under or f"{path}/".startswith(f"{under}/")):
            was, now = (file.plain_mode if file else "" for file in pair)
            changes.append(
                Change(
                    path, how(*pair), note=TOO_LONG, mode=_MODES[now] if pair[1] and (was != now or now == "l") else ""
                )
            )
            if most_lines > 0:
                most_lines -= _fill(changes[-1], repository, pair, most_lines) + 5
    return changes


def _fill(change: Change, repository: Repository, pair: tuple[File | None, File | None], room: int) -> int:
    try:
        if max(checkins.sizes(repository, [file for file in pair if file]).values()) > _FILE_BYTES:
            change.note = "The file is too large to show here."
            return 0
        contents = [repository.read(file.hash) if file else b"" for file in pair]
    except OcxError as error:
        change.note = str(error)
        return 0
    return change.fill(contents[0], contents[1], room)
