"""Empty a project's mirror in small steps, and let other writers in between the steps of a rebuild."""

import time
from graphlib import TopologicalSorter

from django.apps import apps
from django.db import connection

from . import heartbeat, transactions
from .copier import Progress
from .handlers import handlers
from .models import Mirrored, Project

_ROWS = 1000
_WORK_SECONDS, _PAUSE_SECONDS = 0.08, 0.03
"""For its first tenth of a second, a writer that waits for SQLite's lock tries at least once in a pause."""
_MOST_PAUSES = 3


def begin(project: Project) -> None:
    """From here on no one uses the mirror, and whichever process next catches up goes on with the rebuild."""
    with transactions.of(project, mirroring=True):
        project.refresh_from_db()
        if project.ready:
            handlers().rebuilding(project)
        Project(name=project.name, generation=project.generation, has_old_rows=True).save()
    project.refresh_from_db()


def delete_old_rows(project: Project, progress: Progress) -> None:
    # Plain SQL: the ORM would load every row to follow its foreign keys.
    quote, models = connection.ops.quote_name, _referring_first()
    for done, model in enumerate(models):
        table, key, count = quote(model._meta.db_table), quote(str(model._meta.pk.column)), _ROWS
        some = f"SELECT {key} FROM {table} WHERE project_id = %s LIMIT {_ROWS}"
        while count == _ROWS:
            with connection.cursor() as cursor:
                cursor.execute(f"DELETE FROM {table} WHERE {key} IN ({some})", [project.name])
                count = cursor.rowcount
            if count:
                progress("Emptying the mirror", done, len(models))
    progress("Emptying the mirror", len(models), len(models))
    project.has_old_rows = False
    project.save(update_fields=["has_old_rows"])


def _referring_first() -> list[type[Mirrored]]:
    models = [each for each in apps.get_models() if issubclass(each, Mirrored) and not each.outlasts_rebuild]
    referring = {
        model: [other for other in models if any(field.related_model is model for field in other._meta.fields)]
        for model in models
    }
    return list(TopologicalSorter(referring).static_order())


def giving_way(progress: Progress) -> Progress:
    """SQLite's one lock is not fair. So while the server runs this pauses often, and longer if others write then."""
    if connection.vendor != "sqlite" or not heartbeat.alive():
        return progress
    resumed = time.monotonic()

    def report_and_pause(step: str, done: int, total: int) -> None:
        nonlocal resumed
        progress(step, done, total)
        if time.monotonic() < resumed + _WORK_SECONDS:
            return
        for _ in range(_MOST_PAUSES):
            before = _commits_of_others()
            time.sleep(_PAUSE_SECONDS)
            if _commits_of_others() == before:
                break
        resumed = time.monotonic()

    return report_and_pause


def _commits_of_others() -> object:
    with connection.cursor() as cursor:
        return cursor.execute("PRAGMA data_version").fetchone()
