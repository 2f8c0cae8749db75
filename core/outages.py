"""Failures of the server's disk or database, which are neither the caller's fault nor a bug."""

import logging
import sqlite3

from django.db import OperationalError

from ocxlib import disks
from ocxlib.errors import Busy, DiskFull

log = logging.getLogger(__name__)

_PAST_A_LIMIT = "54"
"""PostgreSQL's class of errors for a query that is too large, which will not work later either."""


class DatabaseDown(Busy):
    def __str__(self) -> str:
        return (
            "The server's database does not answer. An admin must run `ocx doctor`. "
            "Then check whether this was done before you repeat it."
        )


def behind(error: BaseException | None) -> Busy | None:
    """What to tell the caller, if an outage is the cause."""
    if disks.is_cause_of(error):
        return DiskFull()
    if not (isinstance(error, OperationalError) and _is_silence(error.__cause__)):
        return None
    log.warning("The database does not answer: %s", error)
    return DiskFull() if disks.full() else DatabaseDown()  # PostgreSQL stops when it cannot write its log


def _is_silence(cause: BaseException | None) -> bool:
    if isinstance(cause, sqlite3.Error):
        return getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")
    return not (getattr(cause, "sqlstate", None) or "").startswith(_PAST_A_LIMIT)
