"""Do each project's share of a loop in a thread, so that one that is locked or broken holds up no other."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ocxlib.retries import attempt

_PATIENCE_SECONDS = 0.2


class ProjectThreads:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1000)  # it makes one only when all the others are busy
        self._last: dict[str, Future[None]] = {}

    def is_busy(self, project: str) -> bool:
        return project in self._last and not self._last[project].done()

    def run(self, project: str, work: Callable[[], None]) -> None:
        """Waits for it only briefly. It does nothing while the project's last work goes on, and logs a failure."""
        if not self.is_busy(project):
            self._last[project] = self._pool.submit(attempt, work)
            wait([self._last[project]], _PATIENCE_SECONDS)
