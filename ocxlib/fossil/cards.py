"""The syntax that all of Fossil's structural artifacts share: sorted cards, closed by a checksum."""

import hashlib
import re
from collections.abc import Iterable

Card = tuple[str, ...]
"""A letter, then its arguments. A `W` card's one argument is its text."""

_ESCAPES = {"\\": "\\", " ": "s", "\n": "n", "\r": "r", "\t": "t", "\f": "f", "\v": "v", "\0": "0"}
_ESCAPE = str.maketrans({plain: "\\" + letter for plain, letter in _ESCAPES.items()})
_PLAIN = {letter: plain for plain, letter in _ESCAPES.items()}
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_SIGNED = re.compile(rb"-----BEGIN (PGP|SSH) SIGNED MESSAGE-----")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_Z_CARD_BYTES = 35


class NotAnArtifact(ValueError):
    """Fossil would keep these bytes as a plain file."""


def name_of(content: bytes, like: str = "") -> str:
    """The SHA3-256 name of some bytes, or their SHA1 name if `like` is one."""
    return (hashlib.sha1 if len(like) == 40 else hashlib.sha3_256)(content).hexdigest()


def escape(argument: str) -> str:
    return argument.translate(_ESCAPE)


def encode(cards: Iterable[Card]) -> bytes:
    """Sorts by letter only: the order among cards of one letter is the caller's."""
    body = b"".join(_line(card) for card in sorted(cards, key=lambda card: card[0]))
    return body + _z_card(body)


def decode(content: bytes) -> list[Card]:
    content = _unsigned(content)
    body = content[:-_Z_CARD_BYTES]
    if content[1:2] != b" " or not body.endswith(b"\n") or content[-_Z_CARD_BYTES:] != _z_card(body):
        raise NotAnArtifact("it does not end with a matching Z card")
    cards: list[Card] = []
    at = 0
    while at < len(body):
        end = body.index(b"\n", at)
        letter, *arguments = body[at:end].removesuffix(b"\r").decode(errors="replace").split(" ")
        at = end + 1
        if len(letter) != 1 or not "A" <= letter < "Z" or (cards and letter < cards[-1][0]):
            raise NotAnArtifact(f"card {len(cards) + 1} is unknown or out of order")
        if letter == "W":
            if len(arguments) != 1 or not re.fullmatch(r"[0-9]{1,10}", arguments[0]):
                raise NotAnArtifact("the W card has no length")
            end = at + int(arguments[0])
            if body[end : end + 1] != b"\n":
                raise NotAnArtifact("the W card has the wrong length")
            cards.append(("W", body[at:end].decode(errors="replace")))
            at = end + 1
        else:
            cards.append((letter, *map(_unescape, arguments)))
    return cards


def _line(card: Card) -> bytes:
    letter, *arguments = card
    if letter == "W":
        text = arguments[0].encode()
        return b"W %d\n%s\n" % (len(text), text)
    return " ".join([letter, *(escape(each) for each in arguments if each)]).encode() + b"\n"


def _z_card(body: bytes) -> bytes:
    return b"Z %s\n" % hashlib.md5(body, usedforsecurity=False).hexdigest().encode()


def _unescape(argument: str) -> str:
    return _ESCAPED.sub(lambda found: _PLAIN.get(found[1], found[1]), argument) if "\\" in argument else argument


def _unsigned(content: bytes) -> bytes:
    signed = _SIGNED.match(content)
    header_end = _BLANK_LINE.search(content) if signed else None
    if not signed or not header_end:
        return content
    end = content.rfind(b"\n-----BEGIN %s SIGNATURE-" % signed[1])
    return content[header_end.end() : end + 1 if end >= 0 else None]
