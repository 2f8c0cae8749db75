"""Cut a hunk's lines into what a reader needs marked: the changed words, and the characters that have no shape."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import NamedTuple

from .hunks import Line

# Blank letters and joiners that `str.isprintable` lets through.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_NOT_PLAIN = re.compile(r"[^\t -~]|<(?=U\+|0x)")
_TOKEN = re.compile(r"\w+|[ \t]+|.", re.DOTALL)
_LOOKALIKE = re.compile("[A-Za-z][\u0370-\u052f]|[\u0370-\u052f][A-Za-z]")
_MOST_TOKENS = 120
"""Past this, all from a line's first change to its last is marked as one. difflib's time can grow with the cube."""


class Span(NamedTuple):
    text: str
    changed: bool = False
    is_code: bool = False
    """It stands for one character or byte, such as <U+200B>."""


def decoded(line: bytes) -> str:
    """Without its line feed. A byte that is not UTF-8 stays distinct from every character."""
    return line.removesuffix(b"\n").decode(errors="surrogateescape")


def visible(text: str, *, changed: bool = False, spell_out: bool = False) -> Iterator[Span]:
    """`spell_out` gives the code of every character that is not ASCII."""
    start = 0
    for found in _NOT_PLAIN.finditer(text):
        character = found[0]
        # A text that itself looks like a code must not pass for one.
        if spell_out or character == "<" or not character.isprintable() or _BLANK.match(character):
            if found.start() > start:
                yield Span(text[start : found.start()], changed)
            number, start = ord(character), found.end()
            code = f"<0x{number - 0xDC00:02X}>" if 0xDC80 <= number <= 0xDCFF else f"<U+{number:04X}>"
            yield Span(code, changed, is_code=True)
    if start < len(text):
        yield Span(text[start:], changed)


def of(lines: list[Line]) -> list[list[Span]]:
    """One list for each line. Each removed line is compared with the added line that takes its place."""
    spans: list[list[Span]] = []
    for is_context, grouped in groupby(lines, key=lambda line: line.sign == " "):
        texts = [(line.sign, decoded(line.content)) for line in grouped]
        if is_context:
            spans += [list(visible(text.removesuffix("\r"))) for _, text in texts]
            continue
        removed, added = ([text for sign, text in texts if sign == wanted] for wanted in "-+")
        pairs = [_paired(old, new) for old, new in zip_longest(removed, added)]
        by_sign = {"-": iter([old for old, _ in pairs]), "+": iter([new for _, new in pairs])}
        spans += [next(by_sign[sign]) for sign, _ in texts]
    return spans


def _paired(old: str | None, new: str | None) -> tuple[list[Span], list[Span]]:
    if old is None or new is None:
        return list(visible(old or "")), list(visible(new or ""))
    before: list[Span] = []
    after: list[Span] = []
    for one, other in _aligned(_TOKEN.findall(old), _TOKEN.findall(new)):
        changed = one != other
        spell_out = changed and _look_alike(one, other)
        before += visible(one, changed=changed, spell_out=spell_out)
        after += visible(other, changed=changed, spell_out=spell_out)
    return before, after


def _aligned(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """Both lines, in pieces that are equal or take each other's place."""
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    one, other = old[head : len(old) - tail], new[head : len(new) - tail]
    yield "".join(old[:head]), "".join(new[:head])
    matcher = SequenceMatcher(None, one, other, autojunk=False) if len(one) + len(other) <= _MOST_TOKENS else None
    if matcher and matcher.ratio() > 0.5:  # fewer matches are chance, and would only speckle the line
        yield from (("".join(one[a:b]), "".join(other[c:d])) for _, a, b, c, d in matcher.get_opcodes())
    else:
        yield "".join(one), "".join(other)
    yield "".join(old[len(old) - tail :]), "".join(new[len(new) - tail :])


def _common_start(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))


def _look_alike(one: str, other: str) -> bool:
    """Such as an accent that is written in two ways, or a Cyrillic letter in a Latin word."""
    same_form = unicodedata.normalize("NFKC", one) == unicodedata.normalize("NFKC", other)
    return same_form or (len(one) == len(other) and bool(_LOOKALIKE.search(f"{one} {other}")))
