"""Show a program's output as HTML, with its colours as classes: the pages allow no inline style."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import BinaryIO

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe
from rich.color import Color, ColorSystem

from ocxlib.protocol import terminal

_WINDOW_BYTES = 64 << 10
_LINE_BYTES = 8 << 10
_COLOUR = re.compile(rb"\x1b\[([0-9;]{0,64})m")


@dataclass(frozen=True)
class Style:
    colour: int | None = None
    bold: bool = False

    def __str__(self) -> str:
        return " ".join([f"c{self.colour}"] * (self.colour is not None) + ["bold"] * self.bold)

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
class Tail:
    skipped: int
    lines: SafeString


def read(log: BinaryIO, offset: int, style: Style, end: int | None = None) -> Tail:
    """The last of what lies between two offsets."""
    end = log.seek(0, 2) if end is None else end
    start = log.seek(max(offset, end - _WINDOW_BYTES))
    data = log.read(end - start)
    cut = data.find(b"\n", 0, _LINE_BYTES) + 1 if start > offset else 0
    return Tail(start + cut - offset, html(data[cut:], style)[0])


_after = lru_cache(256)(Style.after)


def style_after(data: bytes) -> Style:
    return reduce(_after, map(bytes.decode, _COLOUR.findall(data)), Style())


def html(data: bytes, style: Style) -> tuple[SafeString, Style]:
    """With the style at its end."""
    pieces, style = terminal.replay(data.decode(errors="replace"), style, _after)
    spans = (f'<span class="{each}">{escape(text)}</span>' if str(each) else escape(text) for text, each in pieces)
    return mark_safe("".join(spans)), style
