"""Which files differ between two check-ins, and how."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ocxlib.errors import OcxError
from ocxlib.fossil import checkins, renames
from ocxlib.fossil.artifacts import File
from ocxlib.fossil.repository import Repository

from . import hunks, spans
from .hunks import Hunk

_MODES = {"": "a plain file", "x": "executable", "l": "a link"}
_LARGEST = 64 << 20
_LARGEST_DUMP = 4 << 20


@dataclass
class FileDiff:
    old: File | None
    new: File | None
    hunks: list[Hunk] = field(default_factory=list)
    is_binary: bool = False
    sizes: tuple[int, int] = (0, 0)
    error: str = ""
    """Why it has no hunks, though its content differs."""

    @property
    def path(self) -> str:
        return next(file.path for file in (self.new, self.old) if file)

    @property
    def old_path(self) -> str:
        """Empty unless it was renamed."""
        return self.old.path if self.old and self.old.path != self.path else ""

    @property
    def how(self) -> str:
        return "renamed" if self.old_path else how(self.old, self.new)

    @property
    def mode(self) -> str:
        """What it has become, if that is news."""
        was, now = (file.plain_mode if file else "" for file in (self.old, self.new))
        return _MODES[now] if self.new and (was != now or now == "l") else ""

    @property
    def has_same_content(self) -> bool:
        return bool(self.old and self.new and self.old.hash == self.new.hash)

    def count(self, sign: str) -> int:
        return sum(line.sign == sign for hunk in self.hunks for line in hunk.lines)

    def size(self, repository: Repository) -> int:
        """Of the larger version. Raises if one is shunned or has not arrived."""
        return max(checkins.sizes(repository, [file for file in (self.old, self.new) if file]).values())

    def compare(self, old: bytes, new: bytes, *, all_lines: bool = False) -> None:
        self.sizes, self.is_binary = (len(old), len(new)), b"\0" in old or b"\0" in new
        # Text that holds a stray NUL still reads best as text.
        if self.is_binary and max(self.sizes) <= _LARGEST_DUMP and not (_is_utf8(old) and _is_utf8(new)):
            old, new = _hex_dump(old), _hex_dump(new)
        self.hunks = hunks.between(old, new, all_lines=all_lines)

    def load(self, repository: Repository, *, all_lines: bool = False) -> None:
        if self.has_same_content:
            return
        try:
            if self.size(repository) > _LARGEST:
                raise OcxError(f"It is larger than {_LARGEST >> 20} MiB. Compare its two versions in a checkout.")
            old, new = (repository.read(file.hash) if file else b"" for file in (self.old, self.new))
            self.compare(old, new, all_lines=all_lines)
        except OcxError as error:
            self.error = str(error)

    def unified(self, *, with_binary: bool = False) -> str:
        old, new = (_plain(file.path) if file else "/dev/null" for file in (self.old, self.new))
        is_folded = self.is_binary and not with_binary
        remarks = [
            self.mode and f"It is {self.mode}.",
            self.error,
            "It is a binary file. Name it as the path to see how its bytes differ." * is_folded,
        ]
        lines = [] if is_folded else [text for hunk in self.hunks for text in _unified_lines(hunk)]
        return "\n".join([f"--- {old}", f"+++ {new}", *lines, *(f"\\ {each}" for each in remarks if each), ""])


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="replace").encode() == content


def _hex_dump(content: bytes) -> bytes:
    return "".join(f"{content[at : at + 16].hex(' ')}\n" for at in range(0, len(content), 16)).encode()


def _unified_lines(hunk: Hunk) -> Iterator[str]:
    yield hunk.header
    for line in hunk.lines:
        is_crlf = line.content.endswith(b"\r\n")  # kept as it is, so that the text still applies as a patch
        yield line.sign + _plain(spans.decoded(line.content[:-2] if is_crlf else line.content)) + "\r" * is_crlf
        if not line.content.endswith(b"\n"):
            yield "\\ No newline at end of file"


def _plain(text: str) -> str:
    return "".join(span.text for span in spans.visible(text))


def how(before: object, after: object) -> str:
    return "added" if before is None else "removed" if after is None else "changed"


def between(repository: Repository, old: str | None, new: str, *, under: str = "") -> list[FileDiff]:
    """Every file that differs, by path. Call `load` for a file's hunks."""
    before, after = (checkins.tree(repository, name) for name in (old, new))
    became = renames.follow(repository, old, before, {new: after})[new] if old else {}
    pairs = [(file, after[became[path]] if path in became else None) for path, file in before.items()]
    diffs = [FileDiff(*pair) for pair in pairs if pair[0] != pair[1]]
    diffs += [FileDiff(None, after[path]) for path in after.keys() - set(became.values())]
    prefix = under and f"{under}/"
    inside = (each for each in diffs if any(f"{path}/".startswith(prefix) for path in (each.path, each.old_path)))
    return sorted(inside, key=lambda each: each.path)
