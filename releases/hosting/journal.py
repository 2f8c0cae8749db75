"""The last output of a release's programs, and how its last health check went."""

import threading
from collections.abc import Iterable
from datetime import UTC, datetime

_BYTES = 64 << 10


class Journal:
    def __init__(self) -> None:
        self.fault: str | None = None
        """Empty if it was healthy, and None if it has not been tried."""
        self.last_death: tuple[datetime, str] | None = None
        """When a service that was healthy last ended unasked, and why."""
        self._output = b""
        self._hidden: set[bytes] = set()
        self._guard = threading.Lock()

    def hide(self, secrets: Iterable[str]) -> None:
        """Line by line, so that a secret stays hidden where the output's start has been cut off."""
        lines = (line.strip() for secret in secrets for line in secret.splitlines())
        self._hidden = self._hidden | {line.encode(errors="surrogateescape") for line in lines if line}

    def write(self, chunk: bytes) -> None:
        with self._guard:
            self._output += chunk
            if len(self._output) > _BYTES:
                self._output = self._output[-_BYTES:].partition(b"\n")[2]

    def note(self, text: str) -> None:
        self.write(f"\x1b[30m[ocx {datetime.now(UTC):%H:%M:%S}] {text}\x1b[0m\n".encode(errors="replace"))

    def read(self) -> bytes:
        output = self._output
        if self._hidden:
            output = output[: output.rfind(b"\n") + 1]  # an unfinished line may end in half a secret
        for secret in sorted(self._hidden, key=len, reverse=True):
            output = output.replace(secret, b"[secret]")
        return output
