"""Keep the index in step with the mirror. Each of its sections has a cursor, and any process may move it."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from typing import Any

from django.db.models import QuerySet

from core.mirror.models import Artifact, Project
from ocxlib.errors import Busy

from . import index, words
from .index import Db

_FORMAT = 9
"""Raised when a section's tables change. The section is then made afresh."""
_BATCH = 500
_WAIT_SECONDS = 5


class Progress(Enum):
    DONE = auto()
    BEHIND = auto()
    WAITING = auto()
    """For something that has not arrived in Fossil. All else is there."""


@dataclass(frozen=True)
class Section:
    name: str
    tables: dict[str, str]
    add_batch: Callable[[Db, Project, QuerySet[Artifact]], None]
    """Reads the next artifacts."""
    finish: Callable[[Db, Project], Progress] = lambda db, project: Progress.DONE
    """Once all are read. It is called again until it is done."""
    after_sync: Callable[[Db], None] = lambda db: None
    """Outside any transaction, each time that it has caught up."""
    setting: str = ""
    """One of Fossil's. No artifact tells of its change, after which the section is made afresh."""

    @contextmanager
    def current(self, project: Project) -> Iterator[Db]:
        """For reading one state of it, which holds all that the mirror does."""
        with index.opened(project.name) as db:
            if not self.catch_up(db, project, _WAIT_SECONDS):
                raise Busy("The index is being built. Try again in a minute.")
            db.execute("BEGIN")
            yield db

    def catch_up(self, db: Db, project: Project, seconds: float) -> bool:
        """Whether it caught up in this time."""
        last = Artifact.objects.filter(project=project).values_list("pk", "hash").order_by("pk").last() or (0, "")
        is_current = self._cursor(db) == {"stamp": self._stamp(project), "last": list(last), "finished": True}
        deadline = time.monotonic() + seconds
        while project.ready and not is_current and time.monotonic() < deadline:
            with index.writing(db):
                is_current = self._step(db, project)
            time.sleep(0 if is_current else 0.005)  # SQLite's lock is not fair
        if is_current:
            self.after_sync(db)
        return is_current

    def _cursor(self, db: Db) -> dict[str, Any]:
        row = db.execute("SELECT at FROM cursors WHERE part = ?", [self.name]).fetchone()
        return json.loads(row[0]) if row else {}

    def _step(self, db: Db, project: Project) -> bool:
        project.refresh_from_db()
        cursor, artifacts = self._cursor(db), Artifact.objects.filter(project=project)
        stamp, (number, name) = self._stamp(project), cursor.get("last", (0, ""))
        # A rebuild numbers the artifacts anew, and what was shunned must leave no trace.
        if cursor.get("stamp") != stamp or not artifacts.filter(pk=number, hash=name).exists():
            self._empty(db)
            number, name = 0, ""
        newer = artifacts.filter(pk__gt=number).order_by("pk").values_list("pk", "hash", "unread")[:_BATCH]
        # What follows from an unread one is not mirrored yet. One query, since the mirror moves meanwhile.
        batch = [row[:2] for row in takewhile(lambda row: not row[2], newer)]
        if batch:
            self.add_batch(db, project, Artifact.objects.filter(pk__in=[pk for pk, _ in batch]))
        progress = self.finish(db, project) if len(batch) < _BATCH else Progress.BEHIND
        finished = progress == Progress.DONE
        cursor = {"stamp": stamp, "last": batch[-1] if batch else (number, name), "finished": finished}
        db.execute("REPLACE INTO cursors VALUES (?, ?)", [self.name, json.dumps(cursor)])
        return progress != Progress.BEHIND

    def _empty(self, db: Db) -> None:
        for name in self.tables:
            if not self.tables[name].startswith("INDEX"):
                db.execute(f"DROP TABLE IF EXISTS {name}")
        for definition in self.tables.values():
            db.execute(f"CREATE {definition}")

    def _stamp(self, project: Project) -> str:
        stamp = f"{_FORMAT}/{words.VERSION}/{project.shun_digest}"
        if not self.setting:
            return stamp
        with project.open() as repository:
            return f"{stamp}/{repository.setting(self.setting)}"
