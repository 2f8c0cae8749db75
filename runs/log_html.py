"""Show a program's output as HTML, with its colours as classes: the pages allow no inline style."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import BinaryIO, Self

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe
from rich.color import Color, ColorSystem

from ocxlib.protocol import terminal

_WINDOW_BYTES = 64 << 10
_LINE_BYTES = 8 << 10


@dataclass(frozen=True)
class Style:
    colour: int | None = None
    bold: bool = False

    def __str__(self) -> str:
        return " ".join([f"c{self.colour}"] * (self.colour is not None) + ["bold"] * self.bold)

    @classmethod
    def read(cls, text: str) -> Self:
        colour = re.match(r"c([0-7])", text)
        return cls(int(colour[1]) if colour else None, "bold" in text)

    def after(self, parameters: str) -> "Style":
        style, codes = self, (min(int(code or 0), 255) for code in parameters.split(";"))
        for code in codes:
            if code == 0:
                style = Style()
            elif code in (1, 22):
                style = replace(style, bold=code == 1)
            elif code == 39 or 30 <= code <= 37 or 90 <= code <= 97:
                style = replace(style, colour=None if code == 39 else code % 10)
            elif code in (38, 48):
                by_number = next(codes, 0) == 5
                exact = (
                    Color.from_ansi(next(codes, 0)) if by_number else Color.from_rgb(*(next(codes, 0) for _ in "rgb"))
                )
                if code == 38:
                    style = replace(style, colour=(exact.downgrade(ColorSystem.STANDARD).number or 0) % 8)
        return style


@dataclass(frozen=True)
class Part:
    """What has been printed since an offset."""

    skipped: int
    lines: SafeString
    unfinished: SafeString
    """The last line so far. It is sent again, until it ends."""
    offset: int
    style: Style
    size: int


def read(log: BinaryIO, offset: int, style: Style, end: int | None = None) -> Part:
    size = log.seek(0, 2) if end is None else end
    offset = min(offset, size)
    start = log.seek(max(offset, size - _WINDOW_BYTES))
    data = log.read(size - start)
    if start > offset:
        cut = data.find(b"\n", 0, _LINE_BYTES) + 1
        start, data, style = start + cut, data[cut:], Style()
    whole = data.rfind(b"\n") + 1
    if len(data) - whole > _LINE_BYTES:
        whole = len(data)
    lines, style = _html(data[:whole], style)
    return Part(start - offset, lines, _html(data[whole:], style)[0], start + whole, style, size)


_after = lru_cache(256)(Style.after)


@lru_cache(8)  # those who watch a fast log all get the same end of it
def _html(data: bytes, style: Style) -> tuple[SafeString, Style]:
    pieces, style = terminal.replay(data.decode(errors="replace"), style, _after)
    html = (f'<span class="{each}">{escape(text)}</span>' if str(each) else escape(text) for text, each in pieces)
    return mark_safe("".join(html)), style
