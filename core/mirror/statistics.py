"""Keep SQLite's statistics current. With none, its planner takes a project for ten rows, and scans it."""

from django.db import connection, transaction

from .models import Project

_RECEIPTS = 500
_analyzed_at: int | None = None


def analyze() -> None:
    """It samples, so it takes a few milliseconds at any size. PostgreSQL does this by itself."""
    if connection.vendor == "sqlite":
        with transaction.atomic(), connection.cursor() as cursor:
            # Only a change of the schema makes the other open connections read the statistics again.
            cursor.execute("DROP TABLE IF EXISTS sqlite_stat1")
            cursor.execute("PRAGMA analysis_limit = 1000")
            cursor.execute("ANALYZE")


def analyze_if_grown(projects: list[Project]) -> None:
    """At a process's first call too."""
    global _analyzed_at
    receipts = sum(project.cursor for project in projects)
    if _analyzed_at is None or abs(receipts - _analyzed_at) >= _RECEIPTS:
        analyze()
        _analyzed_at = receipts
