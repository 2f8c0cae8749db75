"""A source, and the part of it that fits the model's context."""

import math
import re
import unicodedata
from bisect import bisect_left
from dataclasses import dataclass

from nodes.guest.clients import Json

CHARACTERS = 1_000_000
"""How much of one source is looked through."""
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3"
"""The scripts in which a space does not end each word, for a character class."""
_FILLER = frozenset(
    re.findall(
        r"\w+",
        """a about an and any anybody anyone are as at be by can could did do does explain for from had has have hello
        here hey hi how i if in is it know m many me much my of on or please s somebody someone tell thanks that the
        there this to was we were what when where whether which who why will with wonder wondering would
        you""",
    )
)


@dataclass
class Source:
    kind: str
    title: str
    text: str
    id: str = ""
    pack: str = ""
    offset: int = 0
    length: int = 0
    is_cut: bool = False
    found_at: int = 0
    """Where the search found it. That is the place to quote, if `narrow` knows none of the question's words in it."""

    def __post_init__(self) -> None:
        self.is_cut |= len(self.text) > CHARACTERS
        self.text = self.text[:CHARACTERS]

    @property
    def part(self) -> str:
        return self.text[self.offset : self.offset + self.length]

    def narrow(self, question: str, room: int) -> None:
        """To the stretch that says most about the question's rarer words. A word in a heading counts for more."""
        text, stems = self.text, _stems(question)
        found = ([each.start() for each in re.finditer(_at_start(stem), text)] for stem in stems)
        positions = [each for each in found if each]
        headings = {each.start(): each[0].lower() for each in re.finditer(r"(?m)^#+ .*", text)}

        def worth(start: int) -> float:
            end = _ending(text, start, room)
            counts = ((bisect_left(each, end) - bisect_left(each, start), len(each)) for each in positions)
            titled = sum(stem in headings.get(start, "") for stem in stems if start)
            return titled / 2 + sum((1 + math.log(near) / 4) * (1 + 1 / total) for near, total in counts if near)

        starts = sorted({_beginning(text, position, room // 2) for each in positions for position in each[:200]})
        self.offset = max(starts, key=worth, default=min(self.found_at, len(text) - room)) if len(text) > room else 0
        self.length = _ending(text, self.offset, room) - self.offset

    def as_quotation(self) -> str:
        """Its part as Markdown, although that may begin within a code block or a table."""
        if self.kind == "code":
            return "\n".join(f"    {line}" for line in self.part.strip("\n").split("\n"))
        is_in_code = len(re.findall(r"(?m)^ *```", self.text[: self.offset])) % 2
        part = re.sub(r"(?m)^\|[-|: ]*$\n?", "", "```\n" * is_in_code + unlinked(self.part).strip("\n"))
        part = re.sub(r"(?m)^\|(.*)", lambda row: "- " + re.sub(r" (\| )+", " · ", row[1].strip(" |")), part)
        return re.sub(r"(?m)\A# |^(##+ )?", "> ", part)

    def record(self) -> Json:
        """With no text: the dashboard reads that with each viewer's own rights."""
        return {name: getattr(self, name) for name in ("id", "kind", "title", "pack", "offset", "length")}


def words_of(text: str) -> list[str]:
    """A combining mark belongs to its word, though it is no letter."""
    marks = "".join(each for each in set(text) if unicodedata.category(each).startswith("M"))
    return re.findall(rf"[\w{marks}]+", text)


def keywords(text: str) -> list[str]:
    return [word for word in words_of(text.lower().replace("_", " ")) if word not in _FILLER]


def without_filler(question: str) -> str:
    """All else stays as it was typed, since the search reads quotations and identifiers."""
    kept = re.sub(
        r'"[^"]*"|“[^“”]*”|(?<!\S)[A-Za-z\']+(?=[,.!?]*(?!\S))',
        lambda found: found[0] * (found[0][0] in '"“' or bool(keywords(found[0]))),
        question,
    )
    return " ".join(kept.split()).strip(" ,.!?")


def _stems(question: str) -> set[str]:
    stretches = re.findall(f"[{UNSPACED}]+", question)
    pairs = {stretch[at : at + 2] for stretch in stretches for at in range(max(len(stretch) - 1, 1))}
    spaced = re.sub(f"[{UNSPACED}]+|(?<=[a-z])(?=[A-Z])", " ", question)
    return pairs | {word[:5] for word in keywords(spaced)}


def _at_start(stem: str) -> str:
    """Of a word, or of a part of an identifier."""
    return (
        stem
        if re.match(f"[{UNSPACED}]", stem)
        else rf"(?:(?<![^\W_{UNSPACED}])|(?<=[a-z])(?=[A-Z]))(?i:{re.escape(stem)})"
    )


def unlinked(text: str) -> str:
    return re.sub(r"!?\[([^\[\]]*)\]\([^()\s]*\)", r"\1", text)


def _beginning(text: str, position: int, most_before: int) -> int:
    """Of its paragraph, or else of its sentence or its line."""
    if (earliest := position - most_before) <= 0:
        return 0
    gaps = (gap for gap in ("\n\n", "|\n", ". ", ".\n", "\n") if gap in text[earliest:position])
    return next((text.rfind(gap, earliest, position) + len(gap) for gap in gaps), earliest)


def _ending(text: str, start: int, room: int) -> int:
    if (limit := start + room) >= len(text):
        return len(text)
    ends = (text.rfind(gap, limit - room // 4, limit) + 1 for gap in ("\n\n", "|\n", ".\n", ". ", "\n", " "))
    return next(filter(None, ends), limit)


def quoted(number: int, source: Source, text: str) -> str:
    """No source can close its own element, and continue as if it were the asker."""
    title, text = (re.sub(r"<(/?source)", r"< \1", each, flags=re.IGNORECASE) for each in (source.title, text))
    return f"<source>\n[{number}] {title}\n{text}\n</source>"
