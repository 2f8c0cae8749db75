"""Keep secrets' values out of whatever leaves a node."""

import json
import re
from collections.abc import Iterable
from typing import IO, Any

from .container import Sink

SHORTEST = 4
_MASK = b"[secret]"
_SHORTEST_LINE = 8
_BREAKS = b"\r\n"
_BETWEEN = b"[\r\n]{0,2}"


class Mask:
    """It finds a value across line breaks, as JSON writes it, and each longer line of one on its own."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values, needles = list(values), set()
        for value in self._values:
            needles |= {value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}
            needles |= {line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_LINE}
        self._needles = {flat: _pattern(flat) for each in needles if (flat := each.encode().translate(None, _BREAKS))}
        self._reach = 3 * max(map(len, self._needles), default=0)

    def in_any_case(self) -> "Mask":
        """For host names, which the proxy has put into small letters."""
        return Mask([*self._values, *map(str.lower, self._values)])

    def spans(self, data: bytes) -> list[tuple[int, int]]:
        flat = data.translate(None, _BREAKS) if self._needles else b""
        merged: list[tuple[int, int]] = []
        found = (
            each.span()
            for needle, pattern in self._needles.items()
            if needle in flat
            for each in pattern.finditer(data)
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
        tail = data[-self._reach :] if self._needles else b""
        places = [len(data) - len(tail) + index for index, byte in enumerate(tail) if byte not in _BREAKS]
        flat, cut = tail.translate(None, _BREAKS), len(data)
        for needle in self._needles:
            start = flat.find(needle[:1], max(len(flat) - len(needle) + 1, 0))
            while start >= 0 and not needle.startswith(flat[start:]):
                start = flat.find(needle[:1], start + 1)
            cut = min(cut, places[start]) if start >= 0 else cut
        return next((start for start, end in self.spans(data) if start < cut < end), cut)


def _pattern(needle: bytes) -> re.Pattern[bytes]:
    return re.compile(_BETWEEN.join(re.escape(bytes([byte])) for byte in needle))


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
