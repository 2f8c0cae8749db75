"""The last output of a release's programs, and how its last health check went."""

import io
import threading
from collections.abc import Iterable
from datetime import UTC, datetime

from ocxlib.sandbox.masking import Mask, MaskedSink

_BYTES = 64 << 10
_DROPPED = b"[... earlier output is no longer kept ...]\n"


class Journal:
    def __init__(self) -> None:
        self.error: str | None = None
        """Empty if it was healthy, and None if it has not been tried."""
        self.last_death: tuple[datetime, str] | None = None
        """When a service that was healthy last ended unasked, and why."""
        self.mask = Mask([])
        self._secrets: set[str] = set()
        self._output = io.BytesIO()
        self._sink = MaskedSink(self.mask, self._output)
        self._lock = threading.Lock()

    def hide(self, secrets: Iterable[str]) -> None:
        with self._lock:
            self._secrets.update(secrets)
            self._sink.close()
            self.mask = Mask(self._secrets)
            self._sink = MaskedSink(self.mask, self._output)

    def write(self, chunk: bytes) -> None:
        with self._lock:
            self._sink.write(chunk)
            if self._output.tell() > _BYTES:
                kept = self._output.getvalue()[len(_DROPPED) - _BYTES :]
                self._output.seek(0)
                self._output.write(_DROPPED + (kept.partition(b"\n")[2] or kept))
                self._output.truncate()

    def note(self, text: str) -> None:
        self.write(f"\x1b[30m[ocx {datetime.now(UTC):%H:%M:%S}] {text}\x1b[0m\n".encode(errors="replace"))

    def read(self) -> bytes:
        with self._lock:
            return self._output.getvalue()
