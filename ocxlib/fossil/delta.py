"""Fossil's delta format: `SIZE\\n`, then copies and inserts, then `CHECKSUM;`."""

import re
import sys
from array import array

_DIGITS = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz~"
_VALUES = {digit: value for value, digit in enumerate(_DIGITS)}
_NUMBER = re.compile(rb"([0-9A-Z_a-z~]{1,6})([\n@,:;])")
_LARGEST = 1_000_000_000  # SQLite stores no larger blob


class BadDelta(ValueError):
    pass


def apply(source: bytes, delta: bytes) -> bytes:
    size, mark, at = _number(delta, 0)
    if mark != b"\n" or size > _LARGEST:
        raise BadDelta("the delta does not begin with a size")
    target = bytearray()
    while True:
        count, mark, at = _number(delta, at)
        if mark == b";":
            if len(target) != size or _checksum(target) != count:
                raise BadDelta("the result has the wrong size or checksum")
            return bytes(target)
        if mark == b"@":
            offset, mark, at = _number(delta, at)
            if mark != b",":
                raise BadDelta("a copy does not end with a comma")
            piece = source[offset : offset + count]
        elif mark == b":":
            piece = delta[at : at + count]
            at += count
        else:
            raise BadDelta(f"unknown operation {mark!r}")
        if len(piece) != count or len(target) + count > size:
            raise BadDelta("an operation reaches past the end")
        target += piece


def _number(delta: bytes, at: int) -> tuple[int, bytes, int]:
    found = _NUMBER.match(delta, at)
    if not found:
        raise BadDelta(f"no number at byte {at}")
    value = 0
    for digit in found[1]:
        value = value * 64 + _VALUES[digit]
    return value, found[2], found.end()


def _checksum(content: bytearray) -> int:
    words = array("I", content + bytes(-len(content) % 4))
    if sys.byteorder == "little":
        words.byteswap()
    return sum(words) & 0xFFFFFFFF
