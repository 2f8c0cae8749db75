"""Count a run's tokens, from the answers that the node forwards to it."""

import codecs
import json
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from ocxlib.protocol.apis import Prices, Tokens

from . import usage_formats

LONGEST_BYTES = 64 << 20
"""Of a JSON answer, or of one event. A longer one is passed on unread."""
_JSON = (b"{", b"[")
_END_OF_EVENT = re.compile(rb"\n\r?\n|\r\r")
_OVER_CAP = "The project has passed its monthly cap of tokens. An admin can raise the cap on the Usage page."


class TokenMeter:
    def __init__(self, limit: int | None) -> None:
        self._limit, self._guard, self._sums = limit, threading.Lock(), Counter[str]()
        self.allowance: int | None = None
        """What the project's cap leaves for this run. The server keeps it up to date."""

    @property
    def tokens(self) -> Tokens | None:
        """None until an answer has stated its usage."""
        with self._guard:
            return Tokens(**self._sums) if "input_tokens" in self._sums else None

    @property
    def usage(self) -> dict[str, object]:
        """For `ended`."""
        usage = tokens.as_usage() if (tokens := self.tokens) else {}
        # A request with no answer says nothing of its API, which may be no model's.
        if unmeasured := self._sums["unmeasured"] + self._sums["unanswered"] * bool(tokens):
            usage["unmeasured"] = unmeasured
        if tokens and not self._sums["unpriced"]:
            usage["cost"] = round(self._sums["cost"], 6)
        return usage

    @property
    def _total(self) -> int:
        return self._sums["input_tokens"] + self._sums["output_tokens"]

    @property
    def is_over_limit(self) -> bool:
        return self._limit is not None and self._total > self._limit

    def stop_note(self) -> str:
        if self.is_over_limit:
            return f'The run has used more than the {self._limit} tokens of its "limits.tokens".'
        return _OVER_CAP if (allowance := self.allowance) is not None and self._total > allowance else ""

    def _replace(self, before: dict[str, float], now: dict[str, float]) -> None:
        with self._guard:
            self._sums.update({name: now.get(name, 0) - before.get(name, 0) for name in {*before, *now}})

    def add_unanswered(self, count: int) -> None:
        """A vendor may charge for a request whose answer never came."""
        self._replace({}, {"unanswered": count})

    def read(
        self, answer: Iterable[bytes], prices: Prices | None = None, *, hide_usage: bool = False
    ) -> Iterator[bytes]:
        """Passes the answer on. A part is counted before the program has it, so no next request slips past a limit."""
        counts: usage_formats.Counts = {}
        added: dict[str, float] = {"unanswered": 1}
        self.add_unanswered(1)
        for chunk, events in _parts(answer, by_event=hide_usage):
            for event in events:
                if found := usage_formats.counts_in(event):
                    counts |= {path: max(count, counts.get(path, 0)) for path, count in found.items()}
                if found or ("unanswered" in added and usage_formats.is_from_model(event)):
                    tokens = usage_formats.tokens_of(counts)
                    now: dict[str, float] = tokens.model_dump() if tokens else {}
                    now |= {"unmeasured": 1} if not tokens or usage_formats.is_provisional(event) else {}
                    written = counts.get(usage_formats.CACHE_WRITE, 0)
                    now |= {"cost": prices.of(tokens, written)} if tokens and prices else {"unpriced": int(not prices)}
                    self._replace(added, added := now)
            if not (hide_usage and any(map(usage_formats.is_only_usage, events))):
                yield chunk
        self.add_unanswered(-("unanswered" in added))


def _parts(answer: Iterable[bytes], by_event: bool) -> Iterator[tuple[bytes, list[dict[str, Any]]]]:
    """The answer's bytes, and the objects that they complete. It is JSON or server-sent events, whatever it claims."""
    held, first, has_line = bytearray(), b"", False
    for chunk in answer:
        first = first or chunk.lstrip(codecs.BOM_UTF8 + b" \t\r\n")[:1]
        searched = max(len(held) - 2, 0)
        held += chunk
        while first not in _JSON and (end := _END_OF_EVENT.search(held, searched)):
            event, searched = bytes(held[: end.end()]), 0
            del held[: len(event)]
            yield event * by_event, _objects(_data_of(event))
        if first in _JSON and not has_line and (has_line := b"\n" in chunk):  # or a broken stream would leave no trace
            yield b"", _objects(bytes(held).partition(b"\n")[0])
        if not by_event:
            yield chunk, []
        if len(held) > LONGEST_BYTES:
            yield bytes(held) * by_event, []
            held.clear()
    rest = bytes(held)
    # Ollama's own stream has an object on each line, and its usage in the last.
    yield b"", _objects(rest) or _objects(rest.rstrip().rpartition(b"\n")[2]) if first in _JSON else []
    yield rest * by_event, [] if first in _JSON else _objects(_data_of(rest))


def _data_of(event: bytes) -> bytes:
    lines = event.removeprefix(codecs.BOM_UTF8).splitlines()
    return b"\n".join(line.removeprefix(b"data:") for line in lines if line.startswith(b"data:"))


def _objects(text: bytes) -> list[dict[str, Any]]:
    try:
        value = json.loads(text.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return []
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
