"""Make what runs, and what the proxy is shown, match the desired state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ocxlib.errors import Busy, OcxError
from ocxlib.retries import attempt

from . import state, switch_records
from .instance import Instance
from .pool import Pool
from .program import Program
from .routes import Routes
from .schedule import Schedule
from .spec import Spec
from .state import DesiredApp, Route
from .switch_records import Record


class Reconciler:
    def __init__(self, types: dict[str, type[Instance]], idle_seconds: float) -> None:
        self.woken = threading.Event()
        self.pool, self.routes = Pool(types, self.woken.set), Routes()
        self.records = {record.spec.app_key: record for record in switch_records.everyones()}
        self.paused: set[tuple[str, str]] = set()
        """The apps whose data is being replaced. Their visitors wait."""
        self._idle_seconds, self.is_closed, self._was_at_rest = idle_seconds, False, False
        self._public: set[tuple[str, str]] = set()
        self._reader, self._schedule = state.Reader(), Schedule()
        self._lock = threading.RLock()
        """It is never held for long: the event loop takes it."""
        self.state = self._reader.read()

    def served(self, app: DesiredApp) -> Spec | None:
        """A switch holds from the moment that it is made, although Fossil hears of it only afterwards."""
        record = self.records.get((app.project, app.name))
        is_unanswered = record and record.step == "done" and record.request in app.switching
        spec = record.spec if record and is_unanswered else app.served
        return spec and (spec if spec.hosts == app.hosts else replace(spec, hosts=app.hosts))

    def instance_at(self, app: DesiredApp, route: Route) -> Instance | None:
        """Raises OcxError."""
        with self._lock:
            app = self.state.apps.get((app.project, app.name), app)
            spec = app.previews.get(route.preview) if route.preview else self.served(app)
            if spec and not spec.preview and spec.app_key in self.paused:
                raise Busy("Its data is being restored.")
            return self.pool.instance(spec) if spec else None

    def record(self, record: Record) -> None:
        """A step that is over holds even if the disk is full, so that the next try goes on from there."""
        if record.step in ("migrated", "failed"):
            self.records[record.spec.app_key] = record
        record.save()
        self.records[record.spec.app_key] = record

    @contextmanager
    def pause(self, key: tuple[str, str]) -> Iterator[None]:
        self.paused.add(key)
        try:
            self.reconcile()
            yield
        finally:
            self.paused.discard(key)

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self.routes.show([], {}, {})
        self.pool.stop(lambda _: True)
        self.routes.remove()

    def reconcile(self) -> bool:
        """Returns whether all is at rest, so that only a health check or a schedule can fall due."""
        with self._lock:
            if self.is_closed:
                return False
            self.state = self._reader.read()
            served = {key: spec for key, app in self.state.apps.items() if (spec := self.served(app))}
            served = {key: spec for key, spec in served.items() if key not in self.paused}

            def is_wanted(instance: Instance) -> bool:
                spec = instance.spec
                if spec.preview:
                    return spec.app_key in self.state.apps
                wanted = served.get(spec.app_key)
                # A program is told its host names when it starts.
                is_told = not isinstance(instance, Program) or bool(wanted and wanted.hosts == spec.hosts)
                return wanted == spec and is_told

            self.pool.retire_unwanted(is_wanted, self._idle_seconds)
            running = {key: instance for key, spec in served.items() if (instance := self._keep_running(spec))}
            self._show(running)
            previews = [each for each in self.pool.running() if each.spec.preview and each.is_ready]
            for instance in (*running.values(), *previews):
                if not self.pool.has_old_workers(instance.spec):
                    attempt(instance.keep_workers)
            self._schedule.start_due([each for each in running.values() if isinstance(each, Program)])
            is_at_rest = len(running) == len(served) and not (self.paused or self.pool.is_changing)
            if self._was_at_rest and not is_at_rest:  # a call may have changed something while the loop sleeps
                self.woken.set()
            self._was_at_rest = is_at_rest
            return is_at_rest

    def _keep_running(self, spec: Spec) -> Instance | None:
        try:
            instance = self.pool.instance(spec)
        except OcxError as error:
            self.pool.statuses[spec].error = str(error)
            return None
        if instance.is_check_due():
            self.pool.check(instance)
        return instance

    def _show(self, running: dict[tuple[str, str], Instance]) -> None:
        direct = {}
        for name, (app, route) in self.state.routes.items():
            if not (route.preview or route.needs_sign_in):
                instance = running.get((app.project, app.name))
                if instance and instance.is_ready:
                    direct[name] = instance.route()
        programs = {key: each for key, each in running.items() if isinstance(each, Program)}
        self.routes.show(list(self.state.routes), direct, {key: each.socket_name for key, each in programs.items()})
        were_public, self._public = self._public, {key for key, app in self.state.apps.items() if not app.private}
        for key in (were_public - self._public) & programs.keys():
            programs[key].drop_connections()  # whoever holds one has not signed in
