"""Queries that are compiled once. The ORM takes ten times as long to build a small query as the database to answer it.

Only the `hot_queries` modules use this, for the queries that every run makes. Through the ORM those would triple a
run's processor time. The function is called once, with blanks in place of its arguments, so it must hand them to the
ORM as they are, and take all that varies (the time too) as an argument.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import datetime
from itertools import count
from typing import Any, ParamSpec, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models import query

Arguments = ParamSpec("Arguments")
Row = TypeVar("Row")

_FIELDS = {str: models.TextField, int: models.BigIntegerField, datetime: models.DateTimeField}
_LONGEST_LIST = 8


class _Blank(models.Expression):
    def __init__(self, number: int, kind: type) -> None:
        super().__init__(_FIELDS[kind]())
        self.number = number

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        return "%s", [self]


def _key(argument: Any) -> Any:
    """A row stands for its primary key, whether the query is compiled or not."""
    return argument.pk if isinstance(argument, models.Model) else argument


def _shape(argument: Any, values: list[Any]) -> Any:
    """What the SQL depends on. The rest goes into `values`."""
    if argument is None or isinstance(argument, bool):
        return argument
    if isinstance(argument, list):
        return tuple(_shape(each, values) for each in argument)
    values.append(_key(argument))
    return str if isinstance(values[-1], str) else type(values[-1])


def _blanks(shape: Any, numbers: Iterator[int]) -> Any:
    if isinstance(shape, tuple):
        return [_blanks(each, numbers) for each in shape]
    return _Blank(next(numbers), shape) if isinstance(shape, type) else shape


def _filled(parameters: Sequence[Any], values: list[Any], connection: Any) -> list[Any]:
    adapt = connection.ops.adapt_datetimefield_value
    given = [adapt(each) if isinstance(each, datetime) else each for each in values]
    if len({each.number for each in parameters if isinstance(each, _Blank)}) < len(values):
        raise TypeError("An argument did not reach the SQL as it was. For a foreign key's `__in`, name its column.")
    return [given[each.number] if isinstance(each, _Blank) else each for each in parameters]


def _suits(arguments: Sequence[Any]) -> bool:
    """Each length of a list is another statement, and an empty one is none."""
    return all(0 < len(each) <= _LONGEST_LIST for each in arguments if isinstance(each, list))


class _Select:
    def __init__(self, queryset: Any) -> None:
        self._compiler = compiler = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        self._sql, self._parameters = compiler.as_sql()
        self._columns = [column for column, *_ in compiler.select[: compiler.col_count]]
        self._converters = compiler.get_converters(self._columns)
        makers: Any = {query.ValuesListIterable: tuple, query.FlatValuesListIterable: lambda row: row[0]}
        self._make = makers.get(queryset._iterable_class) or self._instance_maker(compiler.klass_info)

    def _instance_maker(self, layout: dict[str, Any]) -> Callable[[list[Any]], models.Model]:
        names = [self._columns[number].target.attname for number in layout["select_fields"]]
        # The stubs are those of Django 6.
        related = query.get_related_populators(layout, self._compiler.select, DEFAULT_DB_ALIAS)  # type: ignore[call-arg]

        def make(row: list[Any]) -> models.Model:
            instance: models.Model = layout["model"].from_db(DEFAULT_DB_ALIAS, names, row[: len(names)])
            for each in related:
                each.populate(row, instance)
            return instance

        return make

    def run(self, values: list[Any]) -> list[Any]:
        connection = connections[DEFAULT_DB_ALIAS]
        with connection.cursor() as cursor, connection.wrap_database_errors:
            cursor.execute(self._sql, _filled(self._parameters, values, connection))
            found = cursor.fetchall()
        converted = self._compiler.apply_converters(found, self._converters)
        return [self._make(row[: len(self._columns)]) for row in converted]


def rows(build: Callable[Arguments, "models.QuerySet[Any, Row]"]) -> Callable[Arguments, list[Row]]:
    """For a function that returns a query set of instances, or a `values_list`. It then returns the rows."""
    compiled: dict[Hashable, _Select] = {}
    call: Any = build

    def run(*arguments: Any) -> list[Row]:
        if not _suits(arguments):
            return list(call(*map(_key, arguments)))
        values: list[Any] = []
        if (shape := _shape(list(arguments), values)) not in compiled:
            compiled[shape] = _Select(call(*_blanks(shape, count())))
        return compiled[shape].run(values)

    return run  # type: ignore[return-value]  # it takes no keywords


def change(make: Callable[Arguments, object]) -> Callable[Arguments, int]:
    """For a function that makes one update, or one delete with no cascade. It then returns how many rows it met."""
    compiled: dict[Hashable, tuple[str, Sequence[Any]]] = {}
    call: Any = make

    def run(*arguments: Any) -> int:
        connection, counts = connections[DEFAULT_DB_ALIAS], []
        values: list[Any] = []
        # Django's log of queries would try to print the blanks.
        shape = _shape(list(arguments), values) if _suits(arguments) and not connection.queries_logged else None
        if shape in compiled:
            sql, parameters = compiled[shape]
            with connection.cursor() as cursor:
                cursor.execute(sql, _filled(parameters, values, connection))
                return int(cursor.rowcount)

        def watch(execute: Callable[..., Any], sql: str, parameters: Any, many: bool, context: Any) -> Any:
            if many or not sql.startswith(("UPDATE", "DELETE")):  # a BEGIN, or what a batch had put off
                return execute(sql, parameters, many, context)
            result = execute(sql, _filled(parameters, values, connection), many, context)
            counts.append((sql, parameters, context["cursor"].rowcount))
            return result

        with connection.execute_wrapper(watch):
            call(*(map(_key, arguments) if shape is None else _blanks(shape, count())))
        if shape is not None:
            ((sql, parameters, _),) = counts
            compiled[shape] = sql, parameters
        return sum(each for *_, each in counts)

    return run  # type: ignore[return-value]  # it takes no keywords
