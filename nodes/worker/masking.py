"""Keep secrets' values out of whatever leaves a node."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import IO, Any

from ocxweb.protocol.output import ESCAPE

from .container import Sink

SHORTEST = 4
_MASK = b"[secret]"
_SHORTEST_LINE = 8
_MOST_UNSEEN = 4096
_CONTROLS = bytes([*range(9), *range(10, 32), 127])
_CONTROL = re.compile(b"[%s]" % re.escape(_CONTROLS))
# What OCX itself takes out before it shows an output. One that is cut off at the end may yet become such.
_COLOUR = re.compile(ESCAPE.pattern.encode() + rb"|\xc2[\x80-\x9f]|(?:\x1b(?:\[[ -?]*+|\][^\x07\n]*+|[ -/]*+)|\xc2)\Z")
_COLOUR_OR_CONTROL = re.compile(_COLOUR.pattern + b"|" + _CONTROL.pattern)


class _View:
    """Bytes as a reader would see them, and where each of them lies in the original."""

    def __init__(self, data: bytes, coloured: bool) -> None:
        self._data, self._unseen = data, _COLOUR_OR_CONTROL if coloured else _CONTROL
        self.seen = (_COLOUR.sub(b"", data) if coloured else data).translate(None, _CONTROLS)
        self._edges: list[int] = []
        self._skipped = [0]

    def place(self, index: int) -> int:
        for found in () if self._edges else self._unseen.finditer(self._data):
            self._edges.append(found.start() - self._skipped[-1])
            self._skipped.append(self._skipped[-1] + len(found[0]))
        return index + self._skipped[bisect_right(self._edges, index)]


class Mask:
    """It finds a value across line breaks and colours, as JSON writes it, and each longer line of one on its own."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values, needles = list(values), set()
        for value in self._values:
            needles |= {value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}
            needles |= {line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_LINE}
        self._needles = {each.encode().translate(None, _CONTROLS) for each in needles} - {b""}
        self._reach = 20 * max(map(len, self._needles), default=0) + _MOST_UNSEEN

    def in_any_case(self) -> "Mask":
        """For host names, which the proxy has put into small letters."""
        return Mask([*self._values, *map(str.lower, self._values)])

    def _views(self, data: bytes) -> Iterator[_View]:
        """Both, since what looks like a colour may be the start of a value."""
        for coloured in (False, True) if self._needles else ():
            if not coloured or b"\x1b" in data or b"\xc2" in data:
                yield _View(data, coloured)

    def spans(self, data: bytes) -> list[tuple[int, int]]:
        merged: list[tuple[int, int]] = []
        found = (
            (view.place(each.start()), view.place(each.end() - 1) + 1)
            for view in self._views(data)
            for needle in self._needles
            if needle in view.seen
            for each in re.finditer(re.escape(needle), view.seen)
        )
        for start, end in sorted(found):
            if merged and start < merged[-1][1]:
                start, end = merged[-1][0], max(merged.pop()[1], end)
            merged.append((start, end))
        return merged

    def hide(self, data: bytes) -> bytes:
        edges = [0, *(edge for span in self.spans(data) for edge in span), len(data)]
        return _MASK.join(data[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))

    def hide_in(self, value: Any) -> Any:
        """In every text of a JSON value."""
        if isinstance(value, dict):
            return {self.hide_in(key): self.hide_in(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.hide_in, value))
        return self.hide(value.encode(errors="replace")).decode(errors="replace") if isinstance(value, str) else value

    def is_in(self, file: IO[bytes]) -> bool:
        carried = b""
        while self._needles and (chunk := file.read(1 << 20)):
            if self.spans(carried + chunk):
                return True
            carried = (carried + chunk)[-self._reach :]
        return False

    def settled(self, data: bytes) -> int:
        """How much of a stream's end can no longer turn out to be part of a value."""
        tail, cut = data[-self._reach :], len(data)
        for view in self._views(tail):
            for needle in self._needles:
                start = view.seen.find(needle[:1], max(len(view.seen) - len(needle) + 1, 0))
                while start >= 0 and not needle.startswith(view.seen[start:]):
                    start = view.seen.find(needle[:1], start + 1)
                cut = min(cut, len(data) - len(tail) + view.place(start)) if start >= 0 else cut
        return next((start for start, end in self.spans(data) if start < cut < end), cut)


class MaskedSink:
    def __init__(self, mask: Mask, sink: Sink) -> None:
        self._mask, self._sink, self._held = mask, sink, b""

    def write(self, chunk: bytes) -> None:
        data = self._held + chunk
        cut = self._mask.settled(data)
        self._sink.write(self._mask.hide(data[:cut]))
        self._held = data[cut:]

    def close(self) -> None:
        self._sink.write(self._mask.hide(self._held))
        self._held = b""
