"""When a service that has ended is started again."""

import sys
import time
from dataclasses import dataclass

_STABLE_SECONDS = 10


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
    def is_stable(self) -> bool:
        return time.monotonic() - self.since > _STABLE_SECONDS

    def started(self) -> None:
        self.since = time.monotonic()

    def ended(self, code: int) -> None:
        self.failures = 1 if self.is_stable else self.failures + 1
        self.since = time.monotonic() + min(0.5 * (self.failures - 1), 5)
        print(f"The service {self.name} ended ({code}). Restarting it.", file=sys.stderr)
