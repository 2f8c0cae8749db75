from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error, InternalError, OperationalError
from django.db.backends.postgresql import base

_READ_ONLY = ("default_transaction_read_only", "in_hot_standby")


class DatabaseWrapper(base.DatabaseWrapper):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.execute_wrappers.append(self._leave_if_read_only)

    def ensure_connection(self) -> None:
        """Outside a request, Django would keep a connection that a restart of PostgreSQL has broken."""
        if self.connection is not None and self.connection.closed and not self.in_atomic_block:
            with suppress(Error):
                self.close()
        super().ensure_connection()

    def _leave_if_read_only(self, execute: Callable[..., Any], *query: Any) -> Any:
        """It counts as a lost connection, since after a failover only a new one reaches the server that writes."""
        try:
            return execute(*query)
        except InternalError as error:
            if "on" not in map(self.connection.info.parameter_status, _READ_ONLY):
                raise
            self.connection.close()
            raise OperationalError(*error.args) from error.__cause__
