"""Choose the stretch of a passage that says most about a query. No Django."""

from collections import Counter
from dataclasses import dataclass

from .query import Place, Query
from .words import BLANK

OPEN, CLOSE = "\x02", "\x03"
"""Around a word that the query matched."""

_CHARACTERS, _BEFORE, _LONGEST_WORD = 320, 60, 30


@dataclass(frozen=True)
class Excerpt:
    marked: str
    start: int
    """Of its first match, in the passage."""


def of(passage: str, query: Query) -> Excerpt:
    places = query.places_in(passage)
    first = _densest(places)
    start = max(min(first - _BEFORE, len(passage) - _CHARACTERS), 0)
    end = start + _CHARACTERS
    if start:  # at whole words, in a script that has them
        start = passage.find(" ", start, min(start + _LONGEST_WORD, first)) + 1 or start
    if end < len(passage):
        end = passage.rfind(" ", end - _LONGEST_WORD, end) + 1 or end
    text = " ".join(marked(passage, places, start, end).replace(BLANK, "").split())
    return Excerpt("…" * bool(start) + text + "…" * bool(passage[end:].strip()), first)


def marked(text: str, places: list[Place], start: int, end: int) -> str:
    """That stretch of the text. Places that touch get one pair of marks."""
    parts, done = [], start
    for place in places:
        if (left := max(place.start, done)) < (right := min(place.end, end)):
            parts += [text[done:left], OPEN, text[left:right], CLOSE]
            done = right
    return "".join([*parts, text[done:end]]).replace(CLOSE + OPEN, "")


def _densest(places: list[Place]) -> int:
    """Where the most different terms are close together."""
    best, most, near, ahead = 0, 0, Counter[int](), 0
    for number, place in enumerate(places):
        while ahead < len(places) and (ahead <= number or places[ahead].end <= place.start + _CHARACTERS - _BEFORE):
            near[places[ahead].term] += 1
            ahead += 1
        if (count := len(+near)) > most:
            best, most = place.start, count
        near[place.term] -= 1
    return best
