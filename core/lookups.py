"""Lookups that ignore case in every script. SQLite's LIKE does so only in ASCII."""

import re
from typing import Any, ClassVar

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import CharField, Lookup, TextField, lookups
from django.db.models.sql.compiler import SQLCompiler


class _InAnyScript(Lookup):
    shape: ClassVar[str]

    def as_sqlite(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> Any:
        if not isinstance(self.rhs, str) or self.rhs.isascii():  # LIKE is faster
            return self.as_sql(compiler, connection)
        return lookups.IRegex(self.lhs, self.shape.format(re.escape(self.rhs))).as_sql(compiler, connection)


class _IExact(_InAnyScript, lookups.IExact):
    shape = r"\A{}\Z"


class _IContains(_InAnyScript, lookups.IContains):
    shape = "{}"


def register() -> None:
    for field in (CharField, TextField):
        field.register_lookup(_IExact)
        field.register_lookup(_IContains)
