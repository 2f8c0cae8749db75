"""The database as it was when `ocx rebuild` began. The project's readers use it until the mirror is whole again.

On SQLite it is a copy in a file. On PostgreSQL the file names a snapshot that the rebuilding process keeps open.
"""

import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connection, connections, transaction
from django.http import Http404

from ocxlib import disks, paths
from ocxlib.errors import NotFound

from . import shuns
from .models import Project, Rebuilding

Answer = TypeVar("Answer")
_is_open = ContextVar("is_open", default=False)

log = logging.getLogger(__name__)


def _path(project: str) -> Path:
    return paths.inside("rebuilds") / project


@contextmanager
def kept(project: Project) -> Iterator[None]:
    """The caller has the project's turn, and no one reads the snapshot before the mirror is marked as not ready."""
    path = _path(project.name)
    with ExitStack() as stack:
        stack.callback(discard, project)
        if connection.vendor == "sqlite":
            _copy_to(path)
        else:
            with stack.enter_context(closing(connection.copy())).cursor() as cursor:
                cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                cursor.execute("SELECT pg_export_snapshot()")
                path.write_text(cursor.fetchone()[0])
        yield


def _copy_to(path: Path) -> None:
    with connection.cursor() as cursor:
        (size,) = cursor.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    if disks.is_low(path.parent, more=size):
        log.warning("The disk has no room for a copy of the database, so the project cannot be read meanwhile.")
        return
    path.touch(0o600)
    with closing(sqlite3.connect(path)) as copy:
        copy.execute("PRAGMA synchronous=OFF")
        connection.connection.backup(copy)


def discard(project: Project) -> None:
    _path(project.name).unlink(missing_ok=True)


def is_open() -> bool:
    return _is_open.get()


def as_fallback(read: Callable[[], Answer]) -> Answer:
    """Calls `read`, and if that meets a rebuild, again on the snapshot. So it must load its project itself."""
    try:
        return read()
    except Rebuilding as error:
        try:
            with _opened(error.project):
                if shuns.are_applied(Project.objects.get(name=error.project)):  # or it would show what was shunned
                    return read()
        # It has ended, or `read` writes, or asks for something that may have come since.
        except (FileNotFoundError, DatabaseError, NotFound, Http404):
            pass
    return read()


@contextmanager
def _opened(project: str) -> Iterator[None]:
    with ExitStack() as stack:
        if connection.vendor == "sqlite":
            current = connections[DEFAULT_DB_ALIAS]
            copy = stack.enter_context(closing(current.copy()))
            copy.settings_dict |= {"NAME": f"{_path(project).as_uri()}?mode=ro&immutable=1", "OPTIONS": {}}
            connections[DEFAULT_DB_ALIAS] = copy
            stack.callback(connections.__setitem__, DEFAULT_DB_ALIAS, current)
        else:
            stack.enter_context(transaction.atomic())
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
                cursor.execute("SET TRANSACTION SNAPSHOT %s", [_path(project).read_text()])
        stack.callback(_is_open.reset, _is_open.set(True))
        yield
