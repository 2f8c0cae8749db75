"""Compare two files' bytes, line by line."""

from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple

from patiencediff import PatienceSequenceMatcher

_CONTEXT_LINES = 3


class Line(NamedTuple):
    sign: str
    """`+`, `-` or a space."""
    old: int | None
    """Its number in the old file."""
    new: int | None
    content: bytes
    """With its line break, if it has one."""


@dataclass(frozen=True)
class Hunk:
    header: str
    lines: list[Line]


def split_lines(content: bytes) -> list[bytes]:
    """Only a line feed ends a line. `splitlines` would take a carriage return for one too."""
    return BytesIO(content).readlines()


def between(old: bytes, new: bytes, *, all_lines: bool = False) -> list[Hunk]:
    """Empty only if the two are equal."""
    before, after = split_lines(old), split_lines(new)
    hunks, context = [], len(before) if all_lines else _CONTEXT_LINES
    for group in PatienceSequenceMatcher(None, before, after).get_grouped_opcodes(context):
        lines = []
        for operation, old_start, old_end, new_start, new_end in group:
            if operation == "equal":
                shift = new_start - old_start
                lines += [Line(" ", at + 1, at + shift + 1, before[at]) for at in range(old_start, old_end)]
            else:
                lines += [Line("-", at + 1, None, before[at]) for at in range(old_start, old_end)]
                lines += [Line("+", None, at + 1, after[at]) for at in range(new_start, new_end)]
        first, last = group[0], group[-1]
        hunks.append(Hunk(f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@", lines))
    return hunks


def _span(start: int, end: int) -> str:
    """As a unified diff writes it."""
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
