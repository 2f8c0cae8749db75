"""The releases that are at work. One that is retired first finishes its requests."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.sandbox.container import clean_up
from ocxlib.sandbox.workspace import Workspace

from .cgi import Cgi
from .instance import PREFIX, Instance
from .program import Program
from .service import Service
from .spec import Spec, Unhealthy
from .static import Static
from .status import Status

TYPES: dict[str, type[Instance]] = {"static": Static, "cgi": Cgi, "service": Service}
"""By `serve`."""
DRAIN_SECONDS = 30
_ARRIVAL_SECONDS = 2
"""For a request that the proxy sent on just before a switch to get there."""
_MOST_PREVIEWS = 8


class _Drain:
    def __init__(self, instance: Instance, done: Callable[[], None]) -> None:
        self.instance, self._done = instance, done
        self.hurry, self.workers_stopped = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._run, daemon=True)

    def _run(self) -> None:
        instance, began = self.instance, time.monotonic()
        try:
            instance.stop_workers()
            self.workers_stopped.set()
            self._wait_while(
                lambda: time.monotonic() < began + (DRAIN_SECONDS if instance.is_busy else _ARRIVAL_SECONDS)
            )
            if isinstance(instance, Program) and not self.hurry.is_set():
                instance.stop_serving()
                if not instance.spec.preview:
                    instance.forward_late_requests()
                self._wait_while(lambda: instance.has_commands)
            instance.close()
        finally:
            self._done()

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        while condition() and not self.hurry.wait(0.1):
            pass


class Pool:
    def __init__(self, types: dict[str, type[Instance]], changed: Callable[[], None]) -> None:
        self._types, self._changed = types, changed
        self.statuses: dict[Spec, Status] = defaultdict(Status)
        self._instances: dict[Spec, Instance] = {}
        self._draining: dict[Instance, _Drain] = {}
        self._checks: dict[Instance, Future[None]] = {}
        self._held = Counter[Spec]()
        self._lock = threading.RLock()
        """It is never held for long: the event loop takes it."""

    def running(self) -> list[Instance]:
        with self._lock:
            return list(self._instances.values())

    @property
    def is_changing(self) -> bool:
        """Whether anything is starting, failing or being retired."""
        with self._lock:
            return bool(self._draining or self._held) or not all(each.is_at_rest for each in self._instances.values())

    def find(self, spec: Spec) -> Instance | None:
        return self._instances.get(spec)

    def instance(self, spec: Spec) -> Instance:
        """Raises OcxError. It need not be ready."""
        with self._lock:
            if spec not in self._instances:
                if not (kind := self._types.get(spec.settings.serve)):
                    raise Unhealthy(f'The app host cannot serve "{spec.settings.serve}".')
                self._instances[spec] = kind(spec, self.statuses[spec], self._changed)
            return self._instances[spec]

    @contextmanager
    def holding(self, spec: Spec) -> Iterator[Instance]:
        """It is not retired as unwanted or idle while the block lasts."""
        with self._lock:
            instance = self.instance(spec)
            self._held[spec] += 1
        try:
            yield instance
        finally:
            with self._lock:
                instance.last_used = time.monotonic()
                self._held -= Counter([spec])

    def check(self, instance: Instance) -> Future[None]:
        """Starts it if need be, and checks its health, in the background. Whoever asks meanwhile shares the check."""
        with self._lock:
            if instance not in self._checks:
                self._checks[instance] = Future()
                self._checks[instance].set_running_or_notify_cancel()
                threading.Thread(target=self._check, args=(instance,), daemon=True).start()
            return self._checks[instance]

    def _check(self, instance: Instance) -> None:
        was_ready = instance.is_ready
        try:
            with suppress(OcxError):  # its status has the error
                instance.verify()
        finally:
            instance.last_used = time.monotonic()
            with self._lock:
                self._checks.pop(instance).set_result(None)
            if instance.is_ready != was_ready or (was_ready and not instance.is_at_rest):
                self._changed()

    def retire(self, which: Callable[[Instance], bool]) -> None:
        with self._lock:
            for instance in filter(which, self.running()):
                del self._instances[instance.spec]
                self._draining[instance] = _Drain(instance, partial(self._drained, instance))
                self._draining[instance].thread.start()

    def _drained(self, instance: Instance) -> None:
        with self._lock:
            del self._draining[instance]

    def retire_unwanted(self, wanted: Callable[[Instance], bool], idle_seconds: float) -> None:
        with self._lock:
            previews = sorted((each for each in self.running() if each.spec.preview), key=lambda each: each.last_used)
            spare, long_ago = previews[:-_MOST_PREVIEWS], time.monotonic() - idle_seconds
            unused = [each for each in previews if not (each.is_busy or each in self._checks)]
            idle = [each for each in unused if each in spare or each.last_used < long_ago]
            self.retire(lambda each: not self._held[each.spec] and (each in idle or not wanted(each)))

    def has_old_workers(self, spec: Spec) -> bool:
        """Many a worker must not run twice, so the new ones wait for these."""
        with self._lock:
            return any(
                drain.instance.spec.data == spec.data and not drain.workers_stopped.is_set()
                for drain in self._draining.values()
            )

    def forget(self, which: Callable[[Spec], bool]) -> None:
        """Retires these, and drops their verdicts."""
        with self._lock:
            self.retire(lambda instance: which(instance.spec))
            for spec in filter(which, list(self.statuses)):
                del self.statuses[spec]

    def stop(self, which: Callable[[Spec], bool], seconds: float = 0) -> None:
        """Returns when nothing of these runs. Their requests have `seconds` to finish."""
        with self._lock:
            self.retire(lambda instance: which(instance.spec))
            drains = [drain for drain in self._draining.values() if which(drain.instance.spec)]
        deadline = time.monotonic() + seconds
        for drain in drains:
            drain.thread.join(max(deadline - time.monotonic(), 0))
            drain.hurry.set()
        for drain in drains:
            drain.thread.join()


def remove_leftovers() -> None:
    """Those of an app host that was killed. Its containers died with it."""
    for root in paths.scratch().glob(f"{PREFIX}*"):
        clean_up(Workspace(root))
