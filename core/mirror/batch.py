"""Spare a run of artifacts most of its queries, in a way that other code cannot notice."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from django.db import connection
from django.db.models import Model

from . import bulk

_Value = TypeVar("_Value")


class Batch:
    """Puts off saves until the next statement of anyone's, and remembers answers until the next that may write."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}
        self._new: dict[Hashable, Model] = {}
        self._changed: dict[tuple[str, ...], dict[Hashable, Model]] = {}
        self._is_flushing = False

    def remember(self, key: Hashable, load: Callable[[], _Value]) -> _Value:
        """A row's key is its model and its primary key. Any other answer is not renewed by `add` and `save`."""
        if key not in self._known:
            self._known[key] = load()
        found: _Value = self._known[key]
        return found

    def add(self, row: Model) -> None:
        """The row must have its primary key."""
        key = type(row), row.pk
        self._known[key] = self._new[key] = row
        row._state.adding = False

    def save(self, row: Model, *fields: str) -> None:
        """These fields, or all."""
        key = type(row), row.pk
        if self._new.get(key) is not row:
            self._changed.setdefault(fields, {})[key] = row

    def _flush(self) -> None:
        self._is_flushing = True
        bulk.insert(self._new.values())
        for fields, rows in self._changed.items():
            bulk.update(rows.values(), fields)
        self._new, self._changed, self._is_flushing = {}, {}, False

    def _before(self, execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        if not self._is_flushing:
            self._flush()
            if not sql.startswith("SELECT"):
                self._known.clear()
        return execute(sql, *rest)


@contextmanager
def batched() -> Iterator[Batch]:
    """Use it inside a transaction, which an exception must undo."""
    batch = Batch()
    with connection.execute_wrapper(batch._before):
        yield batch
        batch._flush()
