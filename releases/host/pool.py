"""The releases that are at work in this process. One that is retired first finishes its requests."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from wsgiref.types import WSGIEnvironment

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.sandbox.container import clean_up
from ocxlib.sandbox.workspace import Workspace

from .cgi import Cgi
from .http import Rejected, Response
from .instance import PREFIX, Instance
from .journal import Journal
from .service import Service
from .spec import Spec
from .static import Static

INSTANCE_TYPES: dict[str, type[Instance]] = {"static": Static, "cgi": Cgi, "service": Service}
"""By `serve`. Whoever registers another kind of app adds the type of its previews."""
_DRAIN_SECONDS = 30
_MOST_PREVIEWS = 8
# Each request holds one of the web server's threads, and the dashboard and the nodes need theirs.
_REQUESTS_IN_ALL, _REQUESTS_SERVED, _REQUESTS_PREVIEW = 96, 64, 16


class Pool:
    def __init__(self) -> None:
        self.journals: dict[Spec, Journal] = defaultdict(Journal)
        self._instances: dict[Spec, Instance] = {}
        self._draining: dict[Instance, threading.Thread] = {}
        self._unwanted: set[Instance] = set()
        self._checking: set[Spec] = set()
        self._changed = threading.Condition()

    def running(self) -> list[Instance]:
        with self._changed:
            return list(self._instances.values())

    def respond(self, spec: Spec, request: WSGIEnvironment) -> Response:
        with ExitStack() as resources:
            instance = resources.enter_context(self.using(spec))
            most = _REQUESTS_PREVIEW if spec.preview else _REQUESTS_SERVED
            if instance.users > most or sum(each.users for each in self.running()) > _REQUESTS_IN_ALL:
                raise Rejected(HTTPStatus.SERVICE_UNAVAILABLE, "It is busy. Try again.", ("Retry-After", "1"))
            try:
                instance.ready()
            except OcxError as error:
                instance.journal.error = str(error)
                cause = str(error) if spec.preview else "The app cannot start. Its page in the dashboard says why."
                raise Rejected(HTTPStatus.SERVICE_UNAVAILABLE, cause, ("Retry-After", "5")) from error
            response = instance.respond(request)
            resources.push(response.resources)
            response.resources = resources.pop_all()
            return response

    @contextmanager
    def using(self, spec: Spec) -> Iterator[Instance]:
        """It is not stopped while the block lasts, short of a drain's time."""
        with self._changed:
            if spec not in self._instances:
                self._instances[spec] = INSTANCE_TYPES[spec.settings.serve](spec, self.journals[spec])
            instance = self._instances[spec]
            instance.users += 1
        try:
            yield instance
        finally:
            with self._changed:
                instance.users -= 1
                instance.last_used = time.monotonic()
                self._changed.notify_all()

    def ensure_running(self, spec: Spec, *, keep_running: bool = False) -> None:
        """Finds out in the background whether it is healthy, unless that is known. Restarts it, if asked to."""
        with self._changed:
            instance = self._instances.get(spec)
            due = keep_running and (not instance or instance.is_check_due())
            if spec in self._checking or not (due or self.journals[spec].error is None):
                return
            self._checking.add(spec)
        threading.Thread(target=self._verify, args=(spec,), daemon=True).start()

    def _verify(self, spec: Spec) -> None:
        try:
            with suppress(OcxError), self.using(spec) as instance:  # the journal has the error
                instance.verify()
        finally:
            self._checking.discard(spec)

    def retire(self, which: Callable[[Instance], bool]) -> None:
        with self._changed:
            for instance in filter(which, self.running()):
                del self._instances[instance.spec]
                self._draining[instance] = threading.Thread(target=self._drain, args=(instance,), daemon=True)
                self._draining[instance].start()

    def retire_unwanted(self, wanted: Callable[[Spec], bool]) -> None:
        """Only at the second call: a request that chose a release just before a switch may not have reached it."""
        unwanted = {each for each in self.running() if not wanted(each.spec)}
        self.retire(lambda each: each in unwanted and each in self._unwanted)
        self._unwanted = unwanted

    def retire_idle_previews(self, seconds: float) -> None:
        previews = sorted((each for each in self.running() if each.spec.preview), key=lambda each: each.last_used)
        spare, long_ago = previews[:-_MOST_PREVIEWS], time.monotonic() - seconds
        self.retire(lambda each: each in previews and not each.users and (each in spare or each.last_used < long_ago))

    def forget(self, which: Callable[[Spec], bool]) -> None:
        """Retires these, and drops their output and their verdicts."""
        with self._changed:
            self.retire(lambda instance: which(instance.spec))
            for spec in filter(which, list(self.journals)):
                del self.journals[spec]

    def _drain(self, instance: Instance) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not instance.users, _DRAIN_SECONDS)
        instance.close()
        with self._changed:
            del self._draining[instance]

    def close(self, seconds: float) -> None:
        with self._changed:
            self.forget(lambda _: True)
            threads = list(self._draining.values())
        deadline = time.monotonic() + seconds
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def remove_leftovers() -> None:
    """Those of a server that was killed. Its containers died with it."""
    for root in paths.scratch().glob(f"{PREFIX}*"):
        clean_up(Workspace(root))


pool = Pool()
