"""Tell SQLite's planner that a project is most of a table.

Left to itself it expects ten rows of each project, and reads them all in place of a better index. Measured statistics
would go stale. These are fixed, so a query has the same plan in a test as in a large repository.
"""

from django.apps import apps
from django.db import connections, transaction

from .models import Mirrored

_ROWS, _ROWS_IF_PARTIAL, _ALIKE = 1_000_000, 100, 10


def advise(using: str, **_: object) -> None:
    """Receives `post_migrate`."""
    if connections[using].vendor != "sqlite":
        return
    with transaction.atomic(using), connections[using].cursor() as cursor:
        cursor.execute("ANALYZE sqlite_master")  # makes the table
        cursor.execute("DELETE FROM sqlite_stat1")
        for table in (model._meta.db_table for model in apps.get_models() if issubclass(model, Mirrored)):
            cursor.execute("INSERT INTO sqlite_stat1 VALUES (%s, NULL, %s)", [table, str(_ROWS)])
            cursor.execute('SELECT name, "unique", partial FROM pragma_index_list(%s)', [table])
            for index, is_unique, is_partial in cursor.fetchall():
                cursor.execute("SELECT name FROM pragma_index_info(%s) ORDER BY seqno", [index])
                counts = [_ROWS_IF_PARTIAL if is_partial else _ROWS]
                for (column,) in cursor.fetchall():
                    counts.append(counts[-1] if column == "project_id" else min(_ALIKE, counts[-1] - 1))
                counts[-1] = 1 if is_unique else counts[-1]
                cursor.execute(
                    "INSERT INTO sqlite_stat1 VALUES (%s, %s, %s)", [table, index, " ".join(map(str, counts))]
                )
        cursor.execute("ANALYZE sqlite_master")  # reads it
