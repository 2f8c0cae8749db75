"""Turn text in any script into the tokens that the index holds. No Django.

A word is folded and stemmed. An identifier also gives its parts. A script without spaces gives every pair of
neighbouring characters, so that a word is found wherever a dictionary would have cut the sentence around it.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import Stemmer

if TYPE_CHECKING:
    import regex

BLANK = "\x01"
"""Stands where markup was. It keeps the offsets, and does not end a word."""
VERSION = f"{Stemmer.version()}/{unicodedata.unidata_version}"
"""With another, the same text may give other tokens."""

_GAP = "·"
"""Between two identifiers' parts, so that no phrase spans them. No query holds it."""
_LONGEST_CACHED = 40
_SHORTEST_ROOT = 4
_ASCII_WORD = re.compile(rf"[\w{BLANK}]+", re.ASCII)
_ASCII_JOINT = re.compile(r"_+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})")
# The letters of scripts that are written without spaces. Korean has them, but joins its particles to a word.
_UNSPACED = r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Yi}\p{Line_Break=SA}]&&[\p{L}\p{Nl}]]"
_UNSEEN = rf"\p{{Default_Ignorable_Code_Point}}{BLANK}"
_WRAP = r"(?:\n|(?<!\p{Hangul}) {0,8}\n {0,8})"
"""Text without spaces is wrapped within words too, also with Markdown's hard break or an indent."""
_WORD = (
    rf"(?:{_UNSPACED}[\p{{M}}{_UNSEEN}]*(?:{_WRAP}(?={_UNSPACED}))?)+"
    rf"|[[\w\p{{N}}{_UNSEEN}]--{_UNSPACED}--[\u200b\u02bc]]+"
    r"|[[\p{So}--\p{Decomposition_Type=None}]\p{Emoji_Presentation}]"
)
_JOINT = r"_+|(?<=\p{Ll}\p{M}*)(?=\p{Lu})|(?<=[\p{Lu}\d])(?=\p{Lu}\p{Ll}{2})"
# Marks that people write or leave out as they please. In other scripts a mark is a vowel, and must stay.
_OPTIONAL = (
    r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}\p{Syriac}\u0640])\p{M}+"
    r"|(?<=\p{Cyrillic})[\u0300\u0301]|(?<=\u0435)\u0308|[\u0640\u093c]"
    rf"| *\n *|[{_UNSEEN}_]"
)
_SAME_LETTERS = str.maketrans(
    {"\u0131": "i", "ł": "l", "ø": "o", "đ": "d", "ħ": "h", "æ": "ae", "œ": "oe"}
    | {"\u06a9": "\u0643", "\u06cc": "\u064a", "\u0649": "\u064a", "\u0671": "\u0627", "\u0901": "\u0902"}
)
_ARABIC_ARTICLE = re.compile("^[\u0648\u0641]?(?:[\u0628\u0643]?\u0627\u0644|\u0644\u0644)(?=..)")
_STEMMERS = {"LATIN": "english", "CYRILLIC": "russian", "DEVANAGARI": "hindi"}
_STEMMERS |= {script.upper(): script for script in ("greek", "arabic", "armenian", "tamil")}


class Word(NamedTuple):
    tokens: tuple[str, ...]
    parts: tuple[str, ...]
    """Of an identifier."""


class Token(NamedTuple):
    text: str
    start: int
    end: int


@cache
def _pattern(source: str) -> "regex.Pattern[str]":
    import regex  # text in ASCII needs none of its tables

    return regex.compile(source, regex.VERSION1)


@cache
def _stemmer(language: str) -> Stemmer.Stemmer:
    return Stemmer.Stemmer(language, 0)


def _word_pattern(text: str) -> "re.Pattern[str] | regex.Pattern[str]":
    return _ASCII_WORD if text.isascii() else _pattern(_WORD)


def split(text: str) -> list[str]:
    """Its words as they are written. A stretch without spaces counts as one."""
    return _word_pattern(text).findall(text)


def is_unspaced(word: str) -> bool:
    return not word.isascii() and bool(_pattern(_UNSPACED).match(word))


def _folded(word: str) -> str:
    if word.isascii():
        return word.lower().replace("_", "").replace(BLANK, "")
    apart = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", word).casefold())
    plain = unicodedata.normalize("NFC", _pattern(_OPTIONAL).sub("", apart).translate(_SAME_LETTERS))
    return re.sub(r"\d", lambda digit: str(int(digit[0])), plain)


def _stem(word: str) -> str:
    """By its script, since a word does not tell its language."""
    language = _STEMMERS.get(unicodedata.name(word[0], "").partition(" ")[0])
    if language == "arabic":  # its stemmer cuts a word differently after the article
        word = _ARABIC_ARTICLE.sub("", word)
    return (_stemmer(language).stemWord(word) if language else "") or word


def root(word: str, language: str) -> str:
    """How every form of a word in Latin letters begins, if its language has a stemmer and that is not too short."""
    if language == "en" or not unicodedata.name(word[0], "").startswith("LATIN"):
        return ""
    try:
        found = _folded(_stemmer(language).stemWord(unicodedata.normalize("NFC", word).lower()))
    except KeyError:
        return ""
    return found if len(found) >= _SHORTEST_ROOT and found.isalpha() else ""


def _characters(stretch: str) -> list[str]:
    return _pattern(r".\p{M}*").findall(stretch)


def _tokens(word: str) -> Iterator[str]:
    for each in split(_folded(word)):  # one compatibility character may hold several
        if is_unspaced(each):
            # The last character stands alone, so that every character begins a token.
            yield from map("".join, pairwise([*_characters(each), ""]))
        else:
            yield _stem(each)


def _analysed(word: str) -> Word:
    pieces = (_ASCII_JOINT if word.isascii() else _pattern(_JOINT)).split(word.replace(BLANK, "").strip("_"))
    parts = tuple(token for piece in pieces for token in _tokens(piece)) if len(pieces) > 1 else ()
    return Word(tuple(_tokens(word)), parts)


_remembered = lru_cache(16384)(_analysed)


def analysed(word: str) -> Word:
    return _remembered(word) if len(word) <= _LONGEST_CACHED else _analysed(word)


def columns(text: str) -> tuple[str, str]:
    """For FTS5: the text's tokens, and the parts of its identifiers."""
    every = list(map(analysed, split(text)))
    parts = (" ".join(word.parts) for word in every if word.parts)
    return " ".join([token for word in every for token in word.tokens]), f" {_GAP} ".join(parts)


def located(text: str, is_wanted: Callable[[Word], bool] = bool) -> tuple[list[Token], list[Token]]:
    """The same two, with the place of each token in the text. A gap stands for the words that are not wanted."""
    tokens, parts = list[Token](), list[Token]()
    wanted = {each: word for each in set(split(text)) if not (word := analysed(each)).tokens or is_wanted(word)}
    is_after_gap = False
    for found in _word_pattern(text).finditer(text):
        if found[0] not in wanted:
            is_after_gap = True
            continue
        word, (start, end) = wanted[found[0]], found.span()
        tokens += [Token(_GAP, start, start)] * is_after_gap
        is_after_gap = False
        if len(word.tokens) > 1 and is_unspaced(found[0]):
            tokens += _located_pairs(word.tokens, found[0], start)
        else:
            tokens += [Token(each, start, end) for each in word.tokens]
        if word.parts:
            parts += [Token(each, start, end) for each in (*word.parts, _GAP)]
    return tokens, parts


def _located_pairs(pairs: tuple[str, ...], stretch: str, offset: int) -> list[Token]:
    places = [each.span() for each in _pattern(r"(?! )\X").finditer(stretch) for _ in _characters(_folded(each[0]))]
    if len(places) != len(pairs):
        places = [(0, len(stretch))] * len(pairs)
    ends = [end for _, end in (*places[1:], places[-1])]
    return [
        Token(pair, offset + start, offset + end) for pair, (start, _), end in zip(pairs, places, ends, strict=True)
    ]
