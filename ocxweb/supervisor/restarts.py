"""When a part that has ended is started again."""

import sys
import time
from dataclasses import dataclass

_STEADY_SECONDS = 10


@dataclass
class Restarts:
    name: str
    since: float = 0
    """When it started or, while it is down, when it may start again."""
    failures: int = 0
    """In a row."""

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.since

    @property
    def is_steady(self) -> bool:
        return time.monotonic() - self.since > _STEADY_SECONDS

    def started(self) -> None:
        self.since = time.monotonic()

    def ended(self, code: int) -> None:
        self.failures = 1 if self.is_steady else self.failures + 1
        self.since = time.monotonic() + min(0.5 * (self.failures - 1), 5)
        print(f"The part {self.name} ended ({code}). Restarting it.", file=sys.stderr)
