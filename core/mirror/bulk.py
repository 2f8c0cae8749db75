"""Save many rows with one prepared statement. The ORM would compile each value of each row.

In a first sync, `bulk_create` would lose a fifth of the speed, and `bulk_update` two fifths.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections, models

_Fields = Sequence["models.Field[Any, Any]"]
_LARGER_CACHE = {"cache_size": -(32 << 10), "wal_autocheckpoint": 20_000}
"""32 MiB, and about 80 MiB."""
_AS_THEY_ARE = (models.CharField, models.TextField, models.IntegerField, models.BooleanField, models.ForeignKey)


def insert(rows: Iterable[models.Model], *, read_keys: bool = False) -> None:
    """Of any models. `read_keys` needs the transaction of their one project, whose newest keys are then these rows'."""
    for model, of_one in _by_model(rows).items():
        _execute(*_inserting(model), of_one)
        if read_keys:
            newest = _newest_keys(model, of_one[0].serializable_value("project"), len(of_one))
            for row, key in zip(reversed(of_one), newest, strict=True):
                row.pk = key


def copy(rows: Iterable[models.Model], alias: str) -> None:
    """Into another database, exactly as they are. `bulk_create` would stamp them with today's date."""
    for model, of_one in _by_model(rows).items():
        _execute(*_inserting(model, with_key=True), of_one, alias)


def update(rows: Iterable[models.Model], names: tuple[str, ...] = ()) -> None:
    """These fields, or all."""
    for model, of_one in _by_model(rows).items():
        _execute(*_updating(model, names), of_one)


@contextmanager
def larger_cache() -> Iterator[None]:
    """Each row changes a page of each index of hashes. With its usual cache, SQLite writes them again and again."""
    if connection.vendor != "sqlite":
        yield
        return
    with connection.cursor() as cursor:
        usual = {name: cursor.execute(f"PRAGMA {name}").fetchone()[0] for name in _LARGER_CACHE}
    _set(_LARGER_CACHE)
    try:
        yield
    finally:
        _set(usual)


def _set(pragmas: dict[str, int]) -> None:
    for name, value in pragmas.items() if connection.connection else ():
        connection.connection.execute(f"PRAGMA {name} = {value}").fetchall()


def _by_model(rows: Iterable[models.Model]) -> dict[type[models.Model], list[models.Model]]:
    found: dict[type[models.Model], list[models.Model]] = {}
    for row in rows:
        found.setdefault(type(row), []).append(row)
    return found


def _newest_keys(model: type[models.Model], project: str, count: int) -> list[int]:
    with connection.cursor() as cursor:
        table = connection.ops.quote_name(model._meta.db_table)
        # The expression keeps the planner to the primary key, at whose end the rows lie.
        cursor.execute(
            f"SELECT id FROM {table} WHERE project_id || '' = %s ORDER BY id DESC LIMIT %s", [project, count]
        )
        return [key for (key,) in cursor.fetchall()]


@cache
def _inserting(model: type[models.Model], with_key: bool = False) -> tuple[str, _Fields]:
    quote, meta = connection.ops.quote_name, model._meta
    fields = [field for field in meta.concrete_fields if with_key or field is not meta.auto_field]
    columns, marks = ", ".join(quote(str(field.column)) for field in fields), ", ".join(["%s"] * len(fields))
    return f"INSERT INTO {quote(meta.db_table)} ({columns}) VALUES ({marks})", fields


@cache
def _updating(model: type[models.Model], names: tuple[str, ...]) -> tuple[str, _Fields]:
    quote, meta = connection.ops.quote_name, model._meta
    fields = [field for field in meta.concrete_fields if (field.name in names if names else not field.primary_key)]
    *changes, key = (f"{quote(str(field.column))} = %s" for field in (*fields, meta.pk))
    return f"UPDATE {quote(meta.db_table)} SET {', '.join(changes)} WHERE {key}", [*fields, meta.pk]


def _execute(sql: str, fields: _Fields, rows: list[models.Model], alias: str = DEFAULT_DB_ALIAS) -> None:
    database, read = connections[alias], attrgetter(*(field.attname for field in fields))
    values = [list(read(row)) for row in rows]
    for column, field in enumerate(fields):
        if not isinstance(field, _AS_THEY_ARE):
            for each in values:
                each[column] = field.get_db_prep_save(each[column], database)
    with database.cursor() as cursor:
        cursor.executemany(sql, values)
