from contextlib import suppress

from django.db import Error
from django.db.backends.postgresql import base


class DatabaseWrapper(base.DatabaseWrapper):
    def ensure_connection(self) -> None:
        """Outside a request, Django would keep a connection that a restart of PostgreSQL has broken."""
        if self.connection is not None and self.connection.closed and not self.in_atomic_block:
            with suppress(Error):
                self.close()
        super().ensure_connection()
