"""Copy the database to a file, and go back to such a copy without losing what only the database knows."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

from django.apps import apps
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import DEFAULT_DB_ALIAS as LIVE
from django.db import connection, connections, transaction
from django.db.backends.sqlite3.base import DatabaseWrapper
from django.db.migrations.loader import MigrationLoader
from django.db.models import Model
from django.utils import timezone

from core.mirror import bulk, outbox
from core.mirror.models import Mirrored, Outgoing, Project
from nodes.models import NodeStatus
from ocxlib import atomic_files, paths
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import State
from runs.models import Run

_COPY = "copy"
_ROWS_AT_ONCE = 1000
_MADE_BY_MIGRATE = ("contenttypes", "auth.Permission", "auth.Group", "auth.User_", "admin")
"""These, or what their rows point to, differ between any two databases. OCX uses none of them."""


def _models() -> list[type[Model]]:
    return [model for model in apps.get_models() if model._meta.managed and not _is_made_by_migrate(model)]


def _is_made_by_migrate(model: type[Model]) -> bool:
    return model._meta.label.startswith(_MADE_BY_MIGRATE)


def unmirrored() -> list[type[Model]]:
    """Tokens, sign-ins, leases, the outbox and the like."""
    return [model for model in _models() if not issubclass(model, Mirrored) and model is not Project]


@contextmanager
def opened(path: Path) -> Iterator[str]:
    """Yields the alias of an SQLite file."""
    given = {"ENGINE": "django.db.backends.sqlite3", "NAME": path}
    connections[_COPY] = DatabaseWrapper(connections.configure_settings({LIVE: given})[LIVE], _COPY)
    try:
        yield _COPY
    finally:
        connections[_COPY].close()
        del connections[_COPY]


def _migrate(alias: str) -> None:
    call_command("migrate", database=alias, verbosity=0, skip_checks=True)


def keep(path: Path) -> None:
    """An SQLite file as of one moment, whatever the live database is. It appears whole, or not at all."""
    with atomic_files.temporary(path.parent, is_folder=True) as folder:
        temporary = folder / "temporary"
        if connection.vendor == "sqlite":
            with closing(sqlite3.connect(temporary)) as copy:
                connection.ensure_connection()
                connection.connection.backup(copy)
        else:
            with opened(temporary) as alias, connection.cursor() as cursor:
                _migrate(alias)
                cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                _replace_rows(_models(), LIVE, alias)
                cursor.execute("COMMIT")
        temporary.replace(path)


def is_foreign(alias: str = LIVE) -> bool:
    """Whether it has had a migration that this version does not know."""
    loader = MigrationLoader(connections[alias])
    replaced = {name for each in loader.disk_migrations.values() for name in each.replaces}
    return bool(loader.applied_migrations.keys() - loader.disk_migrations.keys() - replaced)


def return_to(kept: Path) -> None:
    """The mirror comes from the copy, or is empty without one. All else comes from the live database."""
    with atomic_files.temporary(paths.inside("versions"), is_folder=True) as folder:
        temporary = folder / "temporary"
        if kept.exists():
            with opened(kept) as alias:
                is_readable = not is_foreign(alias)
            if is_readable:
                shutil.copyfile(kept, temporary)
        with opened(temporary) as alias:
            _migrate(alias)
            for name in Project.objects.values_list("name", flat=True):
                Project.objects.using(alias).get_or_create(name=name)
            # What came since is then read as in a rebuild, which repeats no answer and judges no sender anew.
            Project.objects.using(alias).update(ready=False, horizon=0)
            _replace_rows(unmirrored(), LIVE, alias)
            unsent = Project.objects.filter(
                name__in=set(Outgoing.objects.using(alias).values_list("project", flat=True))
            )
            for name, cursor, horizon in unsent.values_list("name", "cursor", "horizon"):
                Project.objects.using(alias).filter(name=name).update(horizon=max(cursor, horizon))
            # They may have been claimed or given back since.
            Run.objects.using(alias).exclude(state=State.ENDED).update(offered=False, due=timezone.now())
            _put_in_place(alias)
    for project in Project.attached():
        # What the other version had read counts as judged, so its verdicts and answers must be in Fossil first.
        tried: set[int] = set()
        with suppress(OcxError), project.open() as repository:
            while outbox.send(project, repository, tried):
                pass


def _put_in_place(alias: str) -> None:
    """In one transaction."""
    if connection.vendor == "sqlite":
        connections[alias].connection.backup(connection.connection)
        return
    with transaction.atomic(), connection.cursor() as cursor:
        ours = ("django_", *(f"{app}_" for app, _ in MigrationLoader(connection).applied_migrations))
        for table in connection.introspection.table_names():
            if table.startswith(ours):
                cursor.execute(f"DROP TABLE {connection.ops.quote_name(table)} CASCADE")
        _migrate(LIVE)
        _replace_rows(_models(), alias, LIVE)
        for statement in connection.ops.sequence_reset_sql(no_style(), _models()):
            cursor.execute(statement)


def _replace_rows(models: list[type[Model]], source: str, target: str) -> None:
    """By the names of tables and columns. One that the source lacks is empty, or has its default."""
    theirs, ours = connections[source], connections[target]
    tables, quote = theirs.introspection.table_names(), ours.ops.quote_name
    with transaction.atomic(target), ours.cursor() as writing, theirs.cursor() as reading:
        for model in models:
            table, fields = model._meta.db_table, model._meta.concrete_fields
            writing.execute(f"DELETE FROM {quote(table)}")
            if table not in tables:
                continue
            columns = {column.name for column in theirs.introspection.get_table_description(reading, table)}
            shared = [field.attname for field in fields if field.column in columns]
            rows = model._base_manager.using(source).order_by().values(*shared).iterator()
            while batch := list(islice(rows, _ROWS_AT_ONCE)):
                bulk.copy((model(**row) for row in batch), target)


def take_over(kept: Path, *, back: bool) -> None:
    """Leaves a database that this version can migrate."""
    if back or is_foreign():
        return_to(kept)
    NodeStatus.objects.update(seen=None)  # or /healthz would count a node that cannot reach this version
