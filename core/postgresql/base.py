from contextlib import suppress
from typing import Any

from django.db import Error
from django.db.backends.postgresql import base

_LOCK = int.from_bytes(b"ocx")


class DatabaseWrapper(base.DatabaseWrapper):
    def set_autocommit(self, autocommit: bool, *arguments: Any, **options: Any) -> None:
        """Transactions take turns, as SQLite's do, so that one piece of code is right on both."""
        super().set_autocommit(autocommit, *arguments, **options)
        if not autocommit:
            try:
                with self.wrap_database_errors:
                    self.connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")
            except Error:
                self.close()
                raise

    def ensure_connection(self) -> None:
        """Outside a request, Django would keep a connection that a restart of PostgreSQL has broken."""
        if self.connection is not None and self.connection.closed and not self.in_atomic_block:
            with suppress(Error):
                self.close()
        super().ensure_connection()
