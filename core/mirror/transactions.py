"""One project's transactions take turns, on PostgreSQL by a lock on its row. On SQLite all do in any case."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import connection, transaction

from ocxlib.errors import Busy

from . import hot_queries
from .models import Project, Rebuilding

_entered: ContextVar[frozenset[str]] = ContextVar("entered", default=frozenset())


@contextmanager
def of(
    project: Project | str, *, mirroring: bool = False, skip_locked: bool = False, savepoint: bool = True
) -> Iterator[None]:
    """Unless it is `mirroring`, it raises Rebuilding rather than decide anything from half a mirror.

    So pass the instance that was loaded before the rows that the decision rests on. A name will do if all are read
    inside. With `skip_locked` it raises Busy rather than wait.
    """
    name = project if isinstance(project, str) else project.name
    if name in _entered.get():
        with transaction.atomic(savepoint=savepoint):
            yield
        return
    with transaction.atomic():
        found = hot_queries.lock(name, skip_locked)
        if skip_locked and not found:
            raise Busy(f"Another transaction of {name} is open.")
        for ready, generation in () if mirroring else found:
            if not ready or (isinstance(project, Project) and generation != project.generation):
                raise Rebuilding(name)
        token = _entered.set(_entered.get() | {name})
        try:
            yield
        finally:
            _entered.reset(token)


def lock(name: str) -> None:
    """Until the transaction ends, for what belongs to no one project. Take it after the project's, if at all."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])
