"""The sync worker: notices each post to a repository within a few milliseconds."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from django.db import DatabaseError, connection

from core.celery import app, send
from core.project_threads import ProjectThreads
from ocxlib import broker, site
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import administration
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import NODE_PREFIX

from . import heartbeat, hot_queries, sync
from .handlers import handlers
from .inotify import ChangeWatcher
from .models import Project

_TICK_SECONDS, _LOOK_SECONDS = 2.0, 0.5
_REPORT_SECONDS = 0.05
_SETTLING_SECONDS = 1
_MOST_PUT_OFF = 5

log = logging.getLogger(__name__)


class _Watch:
    """Fossil's hooks run up to a minute late and miss approvals, so this looks at SQLite's change counter."""

    def __init__(self, project: Project, path: Path) -> None:
        self.project = project
        self.repository = Repository(path)
        self.seen: int | None = None
        self._noticed: float | None = None

    def is_due(self) -> bool:
        """At once for a post. Other changes, above all nodes' reports, wait a moment so that they share a pass."""
        if self.repository.version() == self.seen:
            return False
        self._noticed = self._noticed or time.monotonic()
        if self.seen is None or time.monotonic() > self._noticed + _REPORT_SECONDS:
            return True
        return self.repository.has_receipts_after(self.project.cursor, but=f"{NODE_PREFIX}*")

    def catch_up(self) -> None:
        try:
            sync.await_turn(self.project)  # a push of OCX's own moves the counter more than once
        except Busy:
            if Project.objects.filter(name=self.project.name, ready=False).exists():
                return  # another process is rebuilding it
            raise
        is_retry, self.seen, self._noticed = self.seen is None, self.repository.version(), None
        sync.catch_up(self.project, sending=is_retry)
        if is_retry and not administration.uses_wal(self.repository):  # a copy was put in its place
            with suppress(OcxError):  # `ocx doctor` names it
                administration.turn_on_wal(self.repository)  # or its lock would hold up every reader


class Worker:
    def __init__(self) -> None:
        self._watches: dict[str, _Watch] = {}
        self._errors: dict[str, str] = {}
        self._changed, self._unsettled = threading.Event(), set[str]()
        self._has_worked = True
        """Since the last tick."""
        self._watcher, self._threads = ChangeWatcher(), ProjectThreads()

    def run(self) -> NoReturn:
        threading.Thread(target=self._settle, daemon=True).start()
        next_tick, is_at_rest = 0.0, False
        while True:
            if time.monotonic() >= next_tick:
                is_at_rest = False
                try:
                    is_at_rest = self._tick()
                except (DatabaseError, OcxError) as error:
                    self._log_once("the database", error)
                # On the clock's multiples, so that a schedule's minute begins with a sweep.
                resting = heartbeat.RESTING_SECONDS - time.time() % heartbeat.RESTING_SECONDS
                next_tick = time.monotonic() + (resting if is_at_rest else _TICK_SECONDS)
            for name, watch in list(self._watches.items()):
                is_idle = not self._threads.is_busy(name) and name in self._watches  # a failure closes its watch
                if is_idle and self._guarded(name, watch.is_due):
                    self._has_worked = True
                    self._threads.run(name, partial(self._catch_up, name, watch))
            if is_at_rest and self._has_worked:
                is_at_rest, next_tick = False, min(next_tick, time.monotonic() + _TICK_SECONDS / 2)
            self._has_worked |= self._watcher.wait(next_tick - time.monotonic() if is_at_rest else _LOOK_SECONDS)

    def _catch_up(self, name: str, watch: _Watch) -> None:
        self._guarded(name, watch.catch_up)
        self._unsettled.add(name)
        self._changed.set()

    def _guarded(self, name: str, step: Callable[[], bool | None]) -> bool | None:
        try:
            return step()
        except Exception as error:
            self._log_once(name, error)
            if watch := self._watches.pop(name, None):  # the next tick tries again
                watch.repository.close()
            return None

    def _settle(self) -> NoReturn:
        """Calls the `settled` handler, in a thread of its own so that no post waits for it."""
        was_done = True
        while True:
            self._changed.wait()
            for _ in range(_MOST_PUT_OFF if was_done else 1):  # while changes keep coming, they need the processor
                self._changed.clear()
                time.sleep(_SETTLING_SECONDS)
                if not self._changed.is_set():
                    break
            self._changed.clear()
            was_done = True
            for name in list(self._unsettled):
                self._unsettled.remove(name)
                try:
                    if not handlers().settled(Project.objects.get(name=name)):
                        was_done = False
                        self._unsettled.add(name)
                        self._changed.set()
                except Exception as error:
                    self._unsettled.add(name)  # for the next change
                    self._log_once(f"the index of {name}", error)
                    connection.close()

    def _tick(self) -> bool:
        """Returns whether all is at rest, so that the next may wait."""
        has_worked, self._has_worked = self._has_worked, False
        unfinished = set(hot_queries.unfinished_projects())
        projects, paths = Project.attached(), {each.name: each.path for each in site.load().projects}
        for project in projects:
            try:
                if not self._threads.is_busy(project.name):
                    is_left_half = not project.ready and not sync.is_taken(project)  # a rebuild was interrupted
                    self._keep_watching(project, paths[project.name], again=project.name in unfinished or is_left_half)
            except (OSError, OcxError) as error:
                self._log_once(project.name, error)
        self._watcher.watch(watch.repository.path for watch in list(self._watches.values()))
        heartbeat.beat(heartbeat.SYNC)
        # A worker that is down must not come back to a day's worth of these.
        is_heard = heartbeat.WORKER in heartbeat.alive()
        is_sent = (is_heard or not broker.waiting(app, broker.SERVER_QUEUE)) and send("ocxweb.sweep")
        is_calm = all(
            each.ready and each.name in self._watches and not self._threads.is_busy(each.name) for each in projects
        )
        return is_heard and is_sent and is_calm and not (has_worked or unfinished or handlers().has_work())

    def _keep_watching(self, project: Project, path: Path, again: bool) -> None:
        watch = self._watches.get(project.name)
        if watch and (watch.repository.path != path or watch.repository.was_replaced()):
            self._watches.pop(project.name).repository.close()
        if project.name not in self._watches:
            self._watches[project.name] = _Watch(project, path)
        elif again:
            self._watches[project.name].seen = None

    def _log_once(self, about: str, error: Exception) -> None:
        if self._errors.get(about) != str(error):
            self._errors[about] = str(error)
            log.error("Cannot sync %s: %s", about, error, exc_info=not isinstance(error, OcxError | OSError))
