"""Each kind of structural artifact, with its parser and its builder.

`user` and `date` are only what the artifact claims. Its receipt says who sent it, and when.
"""

import re
import threading
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from . import cards
from .cards import Card, NotAnArtifact

MARKDOWN = "text/x-markdown"
_HASH = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")


class _Cards:
    """An artifact's cards by letter."""

    def __init__(self, content: bytes) -> None:
        self.cards: dict[str, list[Card]] = defaultdict(list)
        for card in cards.decode(content):
            self.cards[card[0]].append(card[1:])
        self.letters = set(self.cards)

    def arguments(self, letter: str, count: int) -> list[Card]:
        return [(*card, *[""] * count)[:count] for card in self.cards[letter]]

    def text(self, letter: str) -> str:
        found = self.arguments(letter, 1)
        if len(found) > 1:
            raise NotAnArtifact(f"it has two {letter} cards")
        return found[0][0] if found else ""

    def hash(self, letter: str) -> str:
        return _hash(self.text(letter)) if letter in self.letters else ""

    def parents(self) -> tuple[str, ...]:
        return tuple(_hash(each) for card in self.cards["P"] for each in card if each)

    def date(self, letter: str = "D") -> datetime:
        try:
            date = datetime.fromisoformat(self.text(letter))
            return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
        except (ValueError, OverflowError) as error:
            raise NotAnArtifact(f"the {letter} card holds no date") from error

    def tags(self) -> tuple["Tag", ...]:
        found = self.arguments("T", 3)
        if any(len(name) < 2 or name[0] not in "+-*" for name, _, _ in found):
            raise NotAnArtifact("a T card holds no tag")
        return tuple(Tag(name[0], name[1:], at if at == "*" else _hash(at), value) for name, at, value in found)


def _hash(text: str) -> str:
    if not _HASH.fullmatch(text):
        raise NotAnArtifact(f"{text[:80]!r} is not a whole hash")
    return text.lower()


def _stamp(date: datetime) -> str:
    return date.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="milliseconds")


def _optional(**values: str) -> list[Card]:
    return [(letter, value) for letter, value in values.items() if value]


class Tag(NamedTuple):
    sign: str
    """`+` adds, `-` cancels, `*` propagates."""
    name: str
    target: str
    value: str = ""


def onto_branch(branch: str, target: str, *before: str) -> list[Tag]:
    """The tags that move a check-in from the branches `before`. A check-in names itself as the target `*`."""
    cancelled = (Tag("-", f"sym-{other}", target) for other in set(before) - {branch, ""})
    return [Tag("*", "branch", target, branch), Tag("*", f"sym-{branch}", target), *cancelled]


def _tag_cards(tags: tuple[Tag, ...]) -> list[Card]:
    return sorted(("T", tag.sign + tag.name, tag.target, tag.value) for tag in tags)


class File(NamedTuple):
    path: str
    hash: str
    """Empty where a delta manifest removes the file."""
    mode: str = ""

    @property
    def plain_mode(self) -> str:
        """`x` for an executable, `l` for a link, and else nothing."""
        return next((letter for letter in "lx" if letter in self.mode), "")


@dataclass(frozen=True, kw_only=True)
class Artifact:
    date: datetime
    user: str

    def encode(self) -> bytes:
        return cards.encode([("D", _stamp(self.date)), *_optional(U=self.user), *self._cards()])

    def _cards(self) -> list[Card]:
        raise NotImplementedError

    @classmethod
    def _read(cls, parsed: _Cards) -> Self:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ForumPost(Artifact):
    text: str
    title: str = ""
    root: str = ""
    parent: str = ""
    previous: str = ""
    mimetype: str = MARKDOWN

    def _cards(self) -> list[Card]:
        links = _optional(G=self.root, I=self.parent, N=self.mimetype, P=self.previous)
        return [*links, *([] if self.parent else [("H", self.title)]), ("W", self.text)]

    @classmethod
    def _read(cls, parsed: _Cards) -> Self:
        if ("H" in parsed.letters) == ("I" in parsed.letters):
            raise NotAnArtifact("a post has either a title or a parent")
        return cls(
            date=parsed.date(),
            user=parsed.text("U"),
            text=parsed.text("W"),
            title=parsed.text("H"),
            root=parsed.hash("G"),
            parent=parsed.hash("I"),
            previous=next(iter(parsed.parents()), ""),
            mimetype=parsed.text("N"),
        )


@dataclass(frozen=True, kw_only=True)
class TicketChange(Artifact):
    ticket: str
    fields: dict[str, str]
    """A name that begins with `+` appends to its field."""

    def _cards(self) -> list[Card]:
        return [*(("J", *each) for each in sorted(self.fields.items())), ("K", self.ticket)]

    @classmethod
    def _read(cls, parsed: _Cards) -> Self:
        fields = {name: value for name, value in parsed.arguments("J", 2)}  # noqa: C416 (a Card has no fixed length)
        return cls(date=parsed.date(), user=parsed.text("U"), ticket=parsed.hash("K"), fields=fields)


@dataclass(frozen=True, kw_only=True)
class WikiPage(Artifact):
    name: str
    text: str
    previous: str = ""
    mimetype: str = MARKDOWN

    def _cards(self) -> list[Card]:
        return [("L", self.name), *_optional(N=self.mimetype, P=self.previous), ("W", self.text)]

    @classmethod
    def _read(cls, parsed: _Cards) -> Self:
        return cls(
            date=parsed.date(),
            user=parsed.text("U"),
            name=parsed.text("L"),
            text=parsed.text("W"),
            previous=next(iter(parsed.parents()), ""),
            mimetype=parsed.text("N"),
        )


@dataclass(frozen=True, kw_only=True)
class Technote(Artifact):
    id: str
    shown_at: datetime
    comment: str
    text: str
    previous: str = ""
    mimetype: str = MARKDOWN
    tags: tuple[Tag, ...] = ()

    def _cards(self) -> list[Card]:
        rest = _optional(C=self.comment, N=self.mimetype, P=self.previous)
        return [("E", _stamp(self.shown_at), self.id), *rest, *_tag_cards(self.tags), ("W", self.text)]

    @classmethod
    def _read(cls, parsed: _Cards) -> Self:
        return cls(
            date=parsed.date(),
            user=parsed.text("U"),
            id=_hash(parsed.arguments("E", 2)[0][1]),
            shown_at=parsed.date("E"),
            comment=parsed.text("C"),
            text=parsed.text("W"),
            previous=next(iter(parsed.parents()), ""),
            mimetype=parsed.text("N"),
            tags=parsed.tags(),
        )


@dataclass(frozen=True, kw_only=True)
class Attachment(Artifact):
    filename: str
    target: str
    content: str
    """The hash of the file, or empty where the attachment is withdrawn."""
    comment: str = ""

    def _cards(self) -> list[Card]:
        return [("A", self.filename, self.target, self.content), *_optional(C=self.comment)]

    @classmethod
    def _read(cls, parsed: _Cards) -> Self:
        filename, target, content = parsed.arguments("A", 3)[0]
        return cls(
            date=parsed.date(),
            user=parsed.text("U"),
            filename=filename,
            target=target,
            content=content and _hash(content),
            comment=parsed.text("C"),
        )


@dataclass(frozen=True, kw_only=True)
class Control(Artifact):
    tags: tuple[Tag, ...]

    def _cards(self) -> list[Card]:
        return _tag_cards(self.tags)

    @classmethod
    def _read(cls, parsed: _Cards) -> Self:
        return cls(date=parsed.date(), user=parsed.text("U"), tags=parsed.tags())


@dataclass(frozen=True, kw_only=True)
class Checkin(Artifact):
    comment: str
    files: tuple[File, ...]
    parents: tuple[str, ...] = ()
    baseline: str = ""
    """Where set, `files` holds only the differences from this check-in."""
    tags: tuple[Tag, ...] = ()
    renames: dict[str, str] = field(default_factory=dict)
    """The path that a file had in the first parent, by its path now."""

    def without_files(self) -> Self:
        """For a reader that holds many check-ins and needs none of their trees."""
        return replace(self, files=(), renames={})

    def _cards(self) -> list[Card]:
        # An old name must follow a mode, and `w` is Fossil's mode for a plain file.
        files: list[Card] = [
            ("F", path, name, mode or "w", self.renames[path]) if path in self.renames else ("F", path, name, mode)
            for path, name, mode in sorted(self.files)
        ]
        parents = [("P", *self.parents)] if self.parents else []
        return [*_optional(B=self.baseline, C=self.comment), *files, *parents, *_tag_cards(self.tags)]

    @classmethod
    def _read(cls, parsed: _Cards) -> Self:
        files = parsed.arguments("F", 4)
        return cls(
            date=parsed.date(),
            user=parsed.text("U"),
            comment=parsed.text("C"),
            files=tuple(File(path, name and _hash(name), mode.replace("w", "")) for path, name, mode, _ in files),
            renames={path: old for path, _, _, old in files if old and old != path},
            parents=parsed.parents(),
            baseline=parsed.hash("B"),
            tags=parsed.tags(),
        )


@dataclass(frozen=True)
class Cluster:
    """A list of hashes that speeds up Fossil's sync."""

    members: tuple[str, ...]


# The first row whose required cards are all there, with no card but the allowed ones, names the kind.
_KINDS: list[tuple[type[Artifact], str, str]] = [
    (WikiPage, "DLUW", "CNP"),
    (TicketChange, "DJKU", ""),
    (Technote, "DEW", "CNPTU"),
    (ForumPost, "DUW", "GHINP"),
    (Attachment, "AD", "CNU"),
    (Control, "DTU", ""),
    (Checkin, "D", "BCFNPQRTU"),
]


def parse(content: bytes) -> Artifact | Cluster:
    """Raises NotAnArtifact, and nothing else, for any other bytes."""
    parsed = _Cards(content)
    if parsed.letters == {"M"}:
        return Cluster(tuple(_hash(member) for (member,) in parsed.arguments("M", 1)))
    for kind, required, allowed in _KINDS:
        if set(required) <= parsed.letters <= set(required + allowed):
            return kind._read(parsed)
    raise NotAnArtifact(f"no kind of artifact has the cards {''.join(sorted(parsed.letters))}")


_clock = threading.Lock()
_last_date = datetime.min.replace(tzinfo=UTC)


def next_date() -> datetime:
    """Now, but never the same millisecond twice: Fossil orders by date, and equal bytes are one artifact."""
    global _last_date
    with _clock:
        _last_date = max(datetime.now(UTC), _last_date + timedelta(milliseconds=1))
        return _last_date


def after(*dates: datetime) -> datetime:
    """Now, unless one of these is later. Fossil goes by dates to find the newest of anything."""
    return max([next_date(), *(each + timedelta(milliseconds=1) for each in dates if each.year < 9999)])
