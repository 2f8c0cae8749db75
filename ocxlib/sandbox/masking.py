"""Keep secrets' values out of whatever leaves a node."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from ocxlib.protocol.terminal import ESCAPE

from . import secret_encodings
from .container import Sink
from .secret_encodings import LONG_LINE, SHORTEST

_MASK = b"[secret]"
_MOST_UNSEEN = 4096
_UNMISTAKABLE = 16
"""From this length a text is found across spaces too. A shorter one would be found in plain prose."""
_CONTROLS = bytes([*range(9), *range(10, 32), 127])
# What OCX itself takes out before it shows an output. One that is cut off at the end may yet become such.
_COLOUR = ESCAPE.pattern.encode() + rb"|\xc2[\x80-\x9f]|(?:\x1b(?:\[[ -?]*+|\][^\x07\n]*+|[ -/]*+)|\xc2)\Z"
_BACKSLASH = rb"\\++[nrt]?"
Span = tuple[int, int]


class _Reading(NamedTuple):
    """What a search passes over."""

    characters: bytes
    sequences: tuple[bytes, ...] = ()

    def of(self, data: bytes) -> bytes:
        plain = re.sub(b"|".join(self.sequences), b"", data) if self.sequences else data
        return plain.translate(None, self.characters)


_EXACT = _Reading(_CONTROLS)
_UNESCAPED = _Reading(_CONTROLS + b"\\")
"""For a backslash before any character, as `printf %q` and some JSON encoders put it."""
_LOOSE = _Reading(_CONTROLS + b" \t", (_BACKSLASH,))
_BY_LINE = _Reading(b"\r")


class _View:
    """Bytes as a reader would see them, and where each of them lies in the original."""

    def __init__(self, data: bytes, reading: _Reading) -> None:
        self._unseen = re.finditer(b"|".join([*reading.sequences, b"[%s]" % re.escape(reading.characters)]), data)
        self.seen = reading.of(data)
        self._edges: list[int] = []
        self._skipped = [0]

    def position(self, index: int) -> int:
        while (not self._edges or self._edges[-1] <= index) and (found := next(self._unseen, None)):
            self._edges.append(found.start() - self._skipped[-1])
            self._skipped.append(self._skipped[-1] + len(found[0]))
        return index + self._skipped[bisect_right(self._edges, index)]


class Mask:
    """It finds each of a value's `secret_encodings`, across line breaks and colours."""

    def __init__(self, values: Iterable[str]) -> None:
        self._values = list(values)
        self._needles: dict[_Reading, set[bytes]] = {}
        self._proofs: set[bytes] = set()
        """The needles of which one is enough to say that a file holds a secret."""
        self._hints: dict[bytes, str] = {}
        """Those that are enough only if they stand for two lines, each with its line."""
        for whole in {each for value in self._values for each in secret_encodings.wholes(value)}:
            self._proofs |= self._add(_EXACT, _EXACT.of(whole.encode(errors="replace")))
            self._proofs |= self._add_forms(secret_encodings.quoted(whole) | secret_encodings.encoded(whole))
            self._add_lines(secret_encodings.lines(whole) - {whole})
        longest = max((len(each) for needles in self._needles.values() for each in needles), default=0)
        self._reach = 20 * longest + _MOST_UNSEEN

    def _add(self, reading: _Reading, needle: bytes) -> set[bytes]:
        if not needle:
            return set()
        self._needles.setdefault(reading, set()).add(needle)
        return {needle}

    def _add_forms(self, forms: set[str]) -> set[bytes]:
        """Returns their needles."""
        added: set[bytes] = set()
        for form in (each.encode(errors="replace") for each in forms):
            if len(_LOOSE.of(form)) >= _UNMISTAKABLE:  # a backslash before it would hide a first n, r or t
                added |= self._add(_LOOSE, _LOOSE.of(form)) | self._add(_LOOSE, _LOOSE.of(b"\\" + form))
                continue
            added |= self._add(_EXACT, _EXACT.of(form))
            if not form.isalnum() and len(_UNESCAPED.of(form)) >= SHORTEST:
                added |= self._add(_UNESCAPED, _UNESCAPED.of(form))
        return added

    def _add_lines(self, lines: set[str]) -> None:
        """Where some lines look secret, the others are settings that any example file may share."""
        secret = set(filter(secret_encodings.looks_secret, lines))
        for line in lines:
            if len(line) < LONG_LINE:  # it is found only where a line ends with it
                needles = self._add(_BY_LINE, f"{line}\n".encode(errors="replace"))
            else:
                needles = self._add_forms(secret_encodings.quoted(line))
            if line in secret:
                self._proofs |= needles
            elif not secret:
                self._hints |= dict.fromkeys(needles, line)

    def in_any_case(self) -> "Mask":
        """For host names, which the proxy has put into small letters."""
        return Mask([*self._values, *map(str.lower, self._values)])

    def _views(self, data: bytes) -> Iterator[tuple[_View, set[bytes]]]:
        """With and without colours, since what looks like one may be the start of a value."""
        for reading, needles in self._needles.items():
            yield _View(data, reading), needles
            if b"\x1b" in data or b"\xc2" in data:
                yield _View(data, _Reading(reading.characters, (_COLOUR, *reading.sequences))), needles

    def spans(self, data: bytes) -> list[Span]:
        merged: list[Span] = []
        found = (
            (view.position(start), view.position(start + len(needle.removesuffix(b"\n")) - 1) + 1)
            for view, needles in self._views(data)
            for needle in needles
            for start in _occurrences(needle, view.seen)
        )
        for start, end in sorted(found):
            if merged and start < merged[-1][1]:
                start, end = merged[-1][0], max(merged.pop()[1], end)
            merged.append((start, end))
        return merged

    def hide(self, data: bytes) -> bytes:
        return _hidden(data, self.spans(data), 0, len(data))

    def hide_in(self, value: Any) -> Any:
        """In every text of a JSON value."""
        if isinstance(value, dict):
            return {self.hide_in(key): self.hide_in(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.hide_in, value))
        return self.hide(value.encode(errors="replace")).decode(errors="replace") if isinstance(value, str) else value

    def is_in(self, file: IO[bytes]) -> bool:
        """A harmless line of a value is no proof, and must not cost a file its check-in."""
        carried, met = b"", set()
        while self._needles and (chunk := file.read(1 << 20)):
            for view, needles in self._views(carried + chunk):
                met |= {needle for needle in needles if needle in view.seen}
            if met & self._proofs or len({self._hints[each] for each in met & self._hints.keys()}) > 1:
                return True
            carried = (carried + chunk)[-self._reach :]
        return False

    def unfinished(self, data: bytes) -> tuple[int, int]:
        """Where a value may be beginning at a stream's end, and how many of its characters are there."""
        tail, cut, most = data[-self._reach :], len(data), 0
        for view, needles in self._views(tail):
            if length := max(_overlap(view.seen, needle) for needle in needles):
                cut, most = min(cut, len(data) - len(tail) + view.position(len(view.seen) - length)), max(most, length)
        return cut, most


def _occurrences(needle: bytes, data: bytes, start: int = 0) -> Iterator[int]:
    while (start := data.find(needle, start)) >= 0:
        yield start
        start += 1


def _overlap(data: bytes, needle: bytes) -> int:
    """The length of the longest unfinished start of the needle with which the data ends."""
    for start in _occurrences(needle[:SHORTEST], data, max(len(data) - len(needle) + 1, 0)):
        if needle.startswith(data[start:]):
            return len(data) - start
    return next((size for size in range(min(SHORTEST, len(needle)) - 1, 0, -1) if data.endswith(needle[:size])), 0)


def _hidden(data: bytes, spans: list[Span], first: int, last: int) -> bytes:
    edges = [first, *(edge for span in spans if first < span[1] <= last for edge in span), last]
    return _MASK.join(data[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


class MaskedSink:
    def __init__(self, mask: Mask, sink: Sink) -> None:
        self._mask, self._sink = mask, sink
        self._held, self._sent = b"", 0
        """What may be the start of a value, and how much of that has been passed on."""

    def write(self, chunk: bytes) -> None:
        data = self._held + chunk
        spans, (cut, length) = self._mask.spans(data), self._mask.unfinished(data)
        cut = next((start for start, end in spans if start < cut < end), cut)
        # Many a line ends as some form begins, and would wait for the next. If a value does follow, its rest is masked.
        last = len(data) if length < SHORTEST and data.endswith(b"\n") else max(cut, self._sent)
        self._sink.write(_hidden(data, spans, self._sent, last))
        self._held, self._sent = data[cut:], last - cut

    def close(self) -> None:
        self._sink.write(_hidden(self._held, self._mask.spans(self._held), self._sent, len(self._held)))
        self._held, self._sent = b"", 0
