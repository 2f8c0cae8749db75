"""When each part of a log reached the server, to the second. It is kept apart from the log's own bytes."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Times(NamedTuple):
    offsets: Sequence[int]
    seconds: Sequence[int]

    def at(self, offset: int) -> int | None:
        index = bisect_right(self.offsets, offset)
        return self.seconds[index - 1] if index else None


def mark(log: Path, offset: int, second: int) -> None:
    with log.with_suffix(".times").open("ab") as file:
        array("q", [offset, second]).tofile(file)


def beside(log: Path) -> Times:
    numbers = array("q")
    with suppress(FileNotFoundError):
        data = log.with_suffix(".times").read_bytes()
        numbers.frombytes(data[: len(data) // 16 * 16])
    return Times(numbers[::2], numbers[1::2])


def for_fossil(log: Path, kept: int, now: int) -> bytes:
    """Lines of `OFFSET SECOND`, for the `kept` bytes that Fossil has: all of the log, or its two ends."""
    size, half = log.stat().st_size if log.exists() else 0, kept // 2
    cut = max(size - kept, 0)
    marks = {
        offset if offset < half else max(offset - cut, half): second
        for offset, second in zip(*beside(log), strict=True)
    }
    marks |= {size: now} if size < kept else {}  # the rest came with the result
    return "".join(f"{offset} {second}\n" for offset, second in marks.items()).encode()


def from_fossil(content: bytes) -> Times:
    numbers = list(map(int, content.split()))
    return Times(numbers[::2], numbers[1::2])
