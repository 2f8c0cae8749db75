"""Read a log of any size in parts of numbered lines, and find lines in it."""

import io
import re
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import BinaryIO

from django.utils.safestring import SafeString, mark_safe

from ocxlib.protocol import terminal

from . import log_html
from .log_times import Times

LINES = 400
"""In one part, at most."""
MATCHES = 1000
"""In one answer, at most."""
_PART_BYTES = 64 << 10
_UNFINISHED_BYTES = 8 << 10
_BLOCK_BYTES = 1 << 20
_ERROR = re.compile(
    r"(?i:\b(?:error|fatal|panic)(?:\[\w+\]| [a-z]+\d+)?:)|\w(?:Error|Exception):"
    r"|\b(?:ERROR|FAIL|FAILED|FAILURE|FATAL)\b"
    r"|^Traceback \(|^npm (?:ERR!|error)|^not ok |: (?:command )?not found$|Segmentation fault|panicked at"
    r"|\] Error \d|^==> Step \d+ exited with [1-9]"
)
_ERROR_WORDS = ("err", "fatal", "panic", "exception", "fail", "traceback", "not ok", "not found", "fault", "exited")
"""Each match has one of them, and they are found far faster."""


@dataclass(frozen=True)
class Part:
    start: int
    end: int
    """Where the next one starts. A line that has not ended yet lies past it, and comes again."""
    size: int
    """Of the whole log."""
    is_last: bool
    rows: SafeString


def _counts(log: BinaryIO) -> list[int]:
    """How many lines end before each block. A log only grows, so a file's are counted once."""
    size = log.seek(0, 2)
    known = {0: 0} if isinstance(log, io.BytesIO) else _counted(log.name)
    for block in range(len(known) - 1, size // _BLOCK_BYTES):
        log.seek(block * _BLOCK_BYTES)
        known[block + 1] = known[block] + log.read(_BLOCK_BYTES).count(b"\n")
    return list(known.values())


@lru_cache(64)
def _counted(path: str) -> dict[int, int]:
    return {0: 0}


def line_at(log: BinaryIO, offset: int) -> int:
    """The first is 1."""
    block, rest = divmod(offset, _BLOCK_BYTES)
    before = _counts(log)[block]
    log.seek(offset - rest)
    return before + log.read(rest).count(b"\n") + 1


def offset_of(log: BinaryIO, line: int) -> int:
    """The log's size, if it has no such line."""
    counts = _counts(log)
    block = max(bisect_left(counts, line - 1) - 1, 0)
    start, skipped = log.seek(block * _BLOCK_BYTES), min(max(line - 1 - counts[block], 0), _BLOCK_BYTES)
    data = log.read(_BLOCK_BYTES)
    pieces = data.split(b"\n", skipped)
    return start + len(data) - (len(pieces[-1]) if len(pieces) > skipped else 0)


def after(log: BinaryIO, times: Times, start: int) -> Part:
    size = log.seek(0, 2)
    start = log.seek(min(start, size))
    data = log.read(min(_PART_BYTES, size - start))
    pieces = data.split(b"\n", LINES)
    end = start + len(data)
    if len(pieces) > LINES or (end < size and len(pieces) > 1):
        end -= len(pieces[-1])
    return _part(log, times, start, _between_characters(log, end) if end < size else end, size)


def before(log: BinaryIO, times: Times, end: int | None = None) -> Part:
    """By default the last part."""
    size = log.seek(0, 2)
    return _ending_at(log, times, 0, size if end is None else min(end, size), size)


def newest(log: BinaryIO, times: Times, since: int, size: int) -> Part:
    """The last part of the log as it was at this size, without what lies before `since`."""
    return _ending_at(log, times, min(since, size), size, size)


def _ending_at(log: BinaryIO, times: Times, not_before: int, end: int, size: int) -> Part:
    start = log.seek(max(end - _PART_BYTES, not_before))
    pieces = log.read(end - start)[:-1].rsplit(b"\n", LINES)
    if len(pieces) > LINES:
        start += len(pieces[0]) + 1
    elif start > not_before:
        start = start + len(pieces[0].split(b"\n")[0]) + 1 if len(pieces) > 1 else _between_characters(log, start)
    return _part(log, times, start, end, size)


def _between_characters(log: BinaryIO, offset: int) -> int:
    """A line that is longer than a part is cut, but none of its characters."""
    log.seek(offset)
    return offset + next((index for index, byte in enumerate(log.read(4)) if byte & 0xC0 != 0x80), 0)


def _part(log: BinaryIO, times: Times, start: int, end: int, size: int) -> Part:
    number = line_at(log, start)
    earlier = log.read(start - log.seek(max(start - _PART_BYTES // 4, 0)))
    style, offset, rows, line = log_html.style_after(earlier), start, [], b""
    for line in io.BytesIO(log.read(end - start)):
        text, style = log_html.html(line, style)
        is_continued = offset == start and earlier[-1:] not in (b"", b"\n")
        rows.append(_row(offset, None if is_continued else number, times.at(offset), text))
        offset, number = offset + len(line), number + 1
    is_unfinished = end == size and not line.endswith(b"\n") and len(line) <= _UNFINISHED_BYTES
    return Part(start, end - len(line) * is_unfinished, size, end == size, mark_safe("".join(rows)))


def _row(offset: int, number: int | None, second: int | None, text: str) -> str:
    """The style sheet draws the number and the time, so that a copy holds only what was printed."""
    if not number:
        return f'<div class="line" data-at="{offset}"><samp>{text}</samp></div>'
    link = f'<a href="#L{number}" data-text="{number}" aria-label="Line {number}" tabindex="-1"></a>'
    clock = time.strftime('<time title="%F %T UTC" data-text="%T"></time>', time.gmtime(second)) if second else ""
    return f'<div class="line" id="L{number}" data-at="{offset}">{link}{clock}<samp>{text}</samp></div>'


def containing(log: BinaryIO, words: str, after_line: int) -> list[int]:
    """In any case, and across changes of colour."""
    wanted = words.casefold()
    return list(islice(_matching(log, after_line, (wanted,), lambda line: wanted in line.casefold()), MATCHES))


def errors(log: BinaryIO, after_line: int) -> list[int]:
    """The lines that look as compilers, test runners and shells report one."""
    return list(islice(_matching(log, after_line, _ERROR_WORDS, _ERROR.search), MATCHES))


def _matching(log: BinaryIO, after_line: int, words: tuple[str, ...], test: Callable[[str], object]) -> Iterator[int]:
    first, last = after_line + 1, 0
    log.seek(offset_of(log, first))
    while block := log.read(_BLOCK_BYTES // 4) + log.readline(_BLOCK_BYTES):
        text = terminal.ESCAPE.sub("", block.decode(errors="replace"))
        folded = text.casefold()
        if any(each in folded for each in words):
            for number, (line, plain) in enumerate(zip(text.split("\n"), folded.split("\n"), strict=True), first):
                if number > last and any(each in plain for each in words) and test(line.rstrip("\r")):
                    yield (last := number)
        first += block.count(b"\n")
