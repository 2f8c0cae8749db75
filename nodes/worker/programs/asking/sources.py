"""A source, and the part of it that fits the model's context."""

import re
from dataclasses import dataclass

from ..calling import Json


@dataclass
class Source:
    kind: str
    title: str
    text: str
    id: str = ""
    pack: str = ""
    offset: int = 0
    length: int = 0

    @property
    def part(self) -> str:
        return self.text[self.offset : self.offset + self.length]

    def narrow(self, question: str, room: int) -> None:
        """To the stretch with the most of the question's rarer words. It begins where a line or a sentence does."""
        text = self.text.lower()
        places = {
            stem: [each.start() for each in re.finditer(rf"\b{re.escape(stem)}", text)] for stem in stems(question)
        }
        hits = sorted(place for each in places.values() for place in each[:200])
        starts = [0, *(_beginning(text, place, room // 3) for place in hits)]

        def worth(start: int) -> float:
            return sum(
                1 + 1 / len(each) for each in places.values() if any(start <= at < start + room for at in each[:200])
            )

        self.offset = max(starts, key=worth) if len(text) > room else 0
        self.length = min(room, len(self.text) - self.offset)

    def record(self) -> Json:
        """With no text: the dashboard reads that with each viewer's own rights."""
        return {name: getattr(self, name) for name in ("id", "kind", "title", "pack", "offset", "length")}


def stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"[^\W_]{4,}|\d+", text.lower())[:40]}


def _beginning(text: str, place: int, most_before: int) -> int:
    earliest = max(place - most_before, 0)
    found = re.compile(r"\n+|[.!?] +").search(text, earliest, place)
    return found.end() if found and earliest else earliest


def quoted(number: int, source: Source, text: str) -> str:
    """No source can close its own element, and go on as if it were the asker."""
    title, text = (re.sub(r"<(/?source)", r"< \1", each, flags=re.IGNORECASE) for each in (source.title, text))
    return f"<source>\n[{number}] {title}\n{text}\n</source>"
