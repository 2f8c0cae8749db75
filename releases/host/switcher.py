"""Move an app to another release: migrate or restore its data if asked, see the release work, then send requests to it.

Django asks again if it did not hear the outcome, so a switch may be asked for any number of times.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ocxlib.errors import OcxError
from ocxlib.paths import FolderGone
from ocxlib.retries import attempt
from ocxlib.sandbox.workspace import Workspace

from . import logs, one_off, snapshots
from .program import Program
from .reconciler import Reconciler
from .spec import Spec, Unhealthy
from .switch_records import Record

_RESTORE_DRAIN_SECONDS = 5


class Switcher:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler, self._pool = reconciler, reconciler.pool
        self.turns: dict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)
        for record in reconciler.records.values():
            attempt(partial(_settle_data, record.spec, is_restored=record.step == "done"))

    def switch(self, request: str, spec: Spec, migrate: bool, restore: str | None) -> None:
        """Raises OcxError, and then the release that was served still is."""
        with self.turns[spec.app_key]:
            earlier = self._reconciler.records.get(spec.app_key)
            record = earlier if earlier and earlier.request == request else None
            if record and record.step == "done":
                return
            if record and record.step == "failed":
                raise Unhealthy(record.fault)
            try:
                if record and record.step == "migrating":
                    raise OcxError(f'Its "migrate" was broken off when the app host stopped. {_kept(request, spec)}')
                if restore:
                    with one_off.keeping_out(*spec.app_key):
                        self._restore(request, spec, restore, migrate=migrate)
                else:
                    self._start(request, spec, migrate=migrate and not record)
            except OcxError as error:
                if not (self._reconciler.is_closed or isinstance(error, FolderGone)):  # or it is taken up again
                    self._reconciler.record(Record(request=request, spec=spec, step="failed", fault=str(error)))
                raise
            finally:
                attempt(self._reconciler.reconcile)
            logs.note(spec, "It is served from now on.")
            attempt(partial(snapshots.prune, *spec.app_key))  # not after a failure, whose snapshot may be needed

    def _served(self, spec: Spec) -> str:
        app = self._reconciler.state.apps.get(spec.app_key)
        served = app and self._reconciler.served(app)
        return served.release if served else ""

    def _start(self, request: str, spec: Spec, *, migrate: bool) -> None:
        with self._pool.holding(spec) as instance:
            if migrate and spec.settings.migrate and isinstance(instance, Program):
                instance.unpack()  # a secret that is missing should not cost a snapshot
                snapshots.take(spec, request, "migrate", self._served(spec))
                self._reconciler.record(Record(request=request, spec=spec, step="migrating"))
                with _adding(_kept(request, spec)):
                    instance.migrate()
                self._reconciler.record(Record(request=request, spec=spec, step="migrated"))
                with _adding(f'Its "migrate" has run. {_kept(request, spec)}'):
                    instance.verify()
            else:
                instance.verify()
            self._reconciler.record(Record(request=request, spec=spec, step="done"))

    def _restore(self, request: str, spec: Spec, name: str, *, migrate: bool) -> None:
        def is_served(each: Spec) -> bool:
            return each.app_key == spec.app_key and not each.preview

        self._reconciler.record(Record(request=request, spec=spec, step="restoring"))
        served, is_restored = self._served(spec), False
        try:
            snapshots.unpack(spec, name, _beside(spec, "restored"))
            with ExitStack() as held, self._reconciler.pause(spec.app_key):
                self._pool.stop(is_served, _RESTORE_DRAIN_SECONDS)
                snapshots.take(spec, request, "restore", served)
                try:
                    spec.data.rename(_beside(spec, "replaced"))
                    _beside(spec, "restored").rename(spec.data)
                    logs.note(spec, f"Its data is restored from snapshot {name[:10]}.")
                    # Or it would be retired before the pause ends.
                    instance = held.enter_context(self._pool.holding(spec))
                    if migrate and spec.settings.migrate and isinstance(instance, Program):
                        instance.unpack()
                        instance.migrate()  # with no snapshot, since the one that was restored has this data
                    self._start(request, spec, migrate=False)
                    is_restored = True
                finally:
                    if not is_restored:
                        self._pool.stop(is_served)
                        _settle_data(spec, is_restored=False)
        finally:
            attempt(partial(_settle_data, spec, is_restored=is_restored))


def _kept(request: str, spec: Spec) -> str:
    command = f"ocx rollback {spec.app_key[1]} --project {spec.app_key[0]} --restore {request[:10]}"
    return f"The snapshot {request[:10]} has /data as it was before. To restore it: {command}"


@contextmanager
def _adding(advice: str) -> Iterator[None]:
    try:
        yield
    except OcxError as error:
        raise Unhealthy(f"{error} {advice}") from error


def _beside(spec: Spec, end: str) -> Path:
    return spec.data.with_name(f"data.{end}")


def _settle_data(spec: Spec, *, is_restored: bool) -> None:
    """Finishes a restore, or undoes it."""
    replaced = _beside(spec, "replaced")
    if replaced.exists() and not is_restored:
        Workspace(spec.data).remove()
        replaced.rename(spec.data)
    for left in (replaced, _beside(spec, "restored")):
        Workspace(left).remove()
