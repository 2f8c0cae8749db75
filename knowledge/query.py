"""What a person has typed, as terms for the index. Only tokens reach FTS5, so any text is a valid query. No Django."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

from ocxlib.errors import OcxError
from ocxlib.protocol import terminal

from . import stop_words, words

MOST_TERMS = 1000
_MOST_CHARACTERS = 50_000
_QUOTED = re.compile(
    r'(?<![A-Za-z0-9])["\uff02“”„]([^"\uff02“”„]+)["\uff02“”]|[«»]([^«»]+)[«»]|[「『]([^「」『』]+)[」』]'
)
_KOREAN_ENDING = re.compile(
    r"(?<=[가-힣]{2})(?:[하합해했할한되됩된될][가-힣]*|입니[다까]|인가요|에서는?|에게|에는|으로|부터|까지|[이가의에로와과도만])$"
    r"|(?<=[가-힣])[은는을를]$"
)


class Phrase(NamedTuple):
    tokens: tuple[str, ...]
    is_open: bool = False
    """Its last token need only begin one of the index: it is a root, or one character of a script without spaces."""

    @classmethod
    def of(cls, text: str) -> Self:
        written = [each for each in words.split(text) if words.analysed(each).tokens]
        tokens = tuple(token for each in written for token in words.analysed(each).tokens)
        if not tokens or not words.is_unspaced(tokens[-1]):
            return cls(tokens)
        is_single = len(words.analysed(written[-1]).tokens) == 1
        return cls(tokens, is_open=True) if is_single else cls(tokens[:-1])

    @property
    def expression(self) -> str:
        return f'"{" ".join(self.tokens)}"' + "*" * self.is_open

    def is_in(self, tokens: str) -> bool:
        """`tokens` has a space before and after each."""
        return f" {' '.join(self.tokens)}{'' if self.is_open else ' '}" in tokens


@dataclass(frozen=True)
class Term:
    spellings: tuple[Phrase, ...]
    is_required: bool = False
    is_minor: bool = False
    """It helps the ranking, but says nothing of whether a text is about the query."""

    @property
    def expression(self) -> str:
        return f"({' OR '.join(each.expression for each in self.spellings)})"


class Place(NamedTuple):
    start: int
    end: int
    term: int


@dataclass(frozen=True)
class Query:
    terms: tuple[Term, ...]

    @classmethod
    def parse(cls, typed: str) -> Self:
        if len(typed) > _MOST_CHARACTERS:
            raise OcxError(
                f"A search takes up to {_MOST_CHARACTERS:,} characters, and this has {len(typed):,}. Use fewer."
            )
        typed = terminal.ESCAPE.sub("", typed)  # it may be pasted from a log
        phrases = (Phrase.of("".join(found)) for found in _QUOTED.findall(typed))
        terms = [Term((each,), is_required=True) for each in phrases if each.tokens]
        terms += _loose_terms(_QUOTED.sub(" ", typed), is_alone=not terms)
        distinct: dict[tuple[Phrase, ...], Term] = {}
        for term in terms:
            distinct.setdefault(term.spellings, term)
        query = cls(tuple(distinct.values()))
        if (
            count := sum(len(each.spellings[0].tokens) if each.is_required else 1 for each in query.key_terms)
        ) > MOST_TERMS:
            raise OcxError(f"A search takes up to {MOST_TERMS} different words, and this has {count:,}. Use fewer.")
        return query

    @property
    def key_terms(self) -> list[Term]:
        return [each for each in self.terms if not each.is_minor]

    @property
    def has_phrase(self) -> bool:
        return any(each.is_required for each in self.terms)

    @property
    def some_words(self) -> str:
        """For FTS5: every quoted phrase, and any word."""
        required = [each.expression for each in self.terms if each.is_required]
        return " AND ".join([*required, f"({any_of(each.expression for each in self.terms)})"])

    @property
    def all_words(self) -> str:
        return " AND ".join(each.expression for each in self.key_terms)

    def count_in(self, *columns: str) -> int:
        """How many of its key terms a row of the index holds."""
        tokens = f" {' | '.join(columns)} "
        return sum(any(each.is_in(tokens) for each in term.spellings) for term in self.key_terms)

    def share(self, count: int) -> float:
        return round(count / len(self.key_terms), 2)

    @cached_property
    def _tokens(self) -> tuple[frozenset[str], tuple[str, ...]]:
        """All of them, and those that need only begin one."""
        phrases = [each for term in self.terms for each in term.spellings]
        open_ends = tuple(each.tokens[-1] for each in phrases if each.is_open)
        return frozenset(token for each in phrases for token in each.tokens), open_ends

    def _is_wanted(self, word: words.Word) -> bool:
        (whole, open_ends), tokens = self._tokens, word.tokens + word.parts
        return not whole.isdisjoint(tokens) or bool(open_ends and any(each.startswith(open_ends) for each in tokens))

    def places_in(self, text: str) -> list[Place]:
        """In the order of the text."""
        beginning_with = defaultdict(list)
        for number, term in enumerate(self.terms):
            for phrase in term.spellings:
                beginning_with[phrase.tokens[0][0]].append((number, phrase))
        places = set()
        for tokens in words.located(text, self._is_wanted):
            for at, token in enumerate(tokens):
                for number, phrase in beginning_with.get(token.text[0], ()):
                    if token.text.startswith(phrase.tokens[0]):
                        found = tokens[at : at + len(phrase.tokens)]
                        if phrase.is_in(f" {' '.join(each.text for each in found)} "):
                            is_half = found[-1].text != phrase.tokens[-1] and words.is_unspaced(found[-1].text)
                            end = tokens[at + len(found)].start if is_half else found[-1].end
                            places.add(Place(token.start, end, number))
        return sorted(places)


def any_of(expressions: Iterable[str]) -> str:
    return " OR ".join(expressions) or '""'


def _loose_terms(text: str, *, is_alone: bool) -> Iterator[Term]:
    """Common words are left out, unless there is nothing else."""
    stretches = [_cut(each) for each in dict.fromkeys(words.split(text))]
    written = [word for stretch in stretches for word in stretch if words.analysed(word).tokens]
    dropped, minor, language = stop_words.among(written)
    if is_alone and not set(written) - dropped - minor:
        dropped, minor = (set(), set()) if not minor else (dropped, set())
    for word in (each for each in written if each not in dropped):
        whole, parts = Phrase.of(_KOREAN_ENDING.sub("", word)), words.analysed(word).parts
        # The index stems Latin letters as English, so another language's forms are found by their beginning.
        root = Phrase((words.root(word, language),), is_open=True)
        yield Term(tuple(each for each in (whole, Phrase(parts), root) if any(each.tokens)), is_minor=word in minor)
    # A dictionary cuts compounds apart, so a text in which the pieces meet again must come first.
    for pair in (pair for stretch in stretches for pair in pairwise(stretch) if dropped.isdisjoint(pair)):
        yield Term((Phrase.of("".join(pair)),), is_minor=True)


def _cut(stretch: str) -> list[str]:
    """The words of a stretch without spaces, by ICU's dictionaries."""
    if not words.is_unspaced(stretch):
        return [stretch]
    from icu4py.breakers import WordBreaker  # 12 MB, which most queries do not need

    pieces = WordBreaker(unicodedata.normalize("NFC", "".join(stretch.split())), "en")
    return [each for each in pieces if words.analysed(each).tokens]
