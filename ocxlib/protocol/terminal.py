"""Replay a program's output as a terminal would show it.

Within a line, text is overwritten and erased. A line that has ended stays, so a move to an earlier one is ignored.
"""

import re
from collections.abc import Callable
from itertools import groupby
from typing import Generic, TypeVar

Style = TypeVar("Style")

ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])")
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COMMAND = re.compile(rf"({ESCAPE.pattern}|\r(?!\n)|\x08|\x07)")
_KNOWN = re.compile(r"\x1b\[([0-9;]{0,64})([mKGCD])")
_WIDEST_MOVE = 500


class _Screen(Generic[Style]):
    def __init__(self, style: Style) -> None:
        self.style = style
        self.done: list[tuple[str, Style]] = []
        self.line: list[tuple[str, Style]] = []
        """The last line, character by character."""
        self.column = 0

    def write(self, text: str) -> None:
        first, newline, rest = text.partition("\n")
        if first:
            self.line += [(" ", self.style)] * (self.column - len(self.line))
            self.line[self.column : self.column + len(first)] = [(character, self.style) for character in first]
            self.column += len(first)
        if newline:
            self.end_line()
            whole, newline, last = rest.rpartition("\n")
            self.done.append((f"\n{whole}{newline}", self.style))
            self.write(last)

    def end_line(self) -> None:
        for style, cells in groupby(self.line, key=lambda cell: cell[1]):
            self.done.append(("".join(character for character, _ in cells), style))
        self.line, self.column = [], 0

    def obey(self, letter: str, number: int) -> None:
        if letter == "K" and number == 1:  # erase from the line's start
            self.line[: self.column + 1] = [(" ", self.style)] * (self.column + 1)
        elif letter == "K":  # to its end, or all of it
            del self.line[0 if number else self.column :]
        else:
            steps = min(max(number, 1), _WIDEST_MOVE)
            moved = {"G": steps - 1, "C": self.column + steps, "D": max(self.column - steps, 0)}[letter]
            self.column = min(moved, len(self.line) + _WIDEST_MOVE)


def replay(text: str, style: Style, restyle: Callable[[Style, str], Style]) -> tuple[list[tuple[str, Style]], Style]:
    """Each piece of text with its style, and the style at the end. `restyle` applies a colour code's parameters."""
    screen = _Screen(style)
    for index, piece in enumerate(_COMMAND.split(text)):
        if not index % 2:
            screen.write(CONTROL.sub("\ufffd", piece.replace("\r\n", "\n")))
        elif piece == "\r":
            screen.column = 0
        elif piece == "\b":
            screen.obey("D", 1)
        elif (known := _KNOWN.fullmatch(piece)) and known[2] == "m":
            screen.style = restyle(screen.style, known[1])
        elif known:
            screen.obey(known[2], int(known[1].partition(";")[0] or 0))
    screen.end_line()
    runs = groupby(screen.done, key=lambda piece: piece[1])
    return [("".join(text for text, _ in pieces), style) for style, pieces in runs], screen.style


def plain(text: str) -> str:
    return "".join(piece for piece, _ in replay(text, None, lambda *_: None)[0])
