"""Failures of the server's disk or database, which are neither the caller's fault nor a bug."""

import logging
import sqlite3

from django.contrib.sessions.backends.base import UpdateError
from django.contrib.sessions.exceptions import SessionInterrupted
from django.db import OperationalError

from ocxlib import disks, paths
from ocxlib.errors import Busy, DiskFull

log = logging.getLogger(__name__)

_BUGS = ("40", "54")
"""PostgreSQL's classes of errors for a deadlock, and for a query that is too large."""
_ADVICE = "Then check whether this was done before you repeat it."


class DatabaseDown(Busy):
    def __str__(self) -> str:
        return f"The server's database does not answer, or takes no writes. An admin must run `ocx doctor`. {_ADVICE}"


class FolderClosed(Busy):
    def __str__(self) -> str:
        return f"The server's data folder is gone, or is read-only. An admin must put that right. {_ADVICE}"


def behind(error: BaseException | None) -> Busy | None:
    """What to tell the caller, if an outage is the cause."""
    while isinstance(error, SessionInterrupted | UpdateError):  # Django's words for any failure to save one
        error = error.__context__
    if disks.is_cause_of(error):
        return DiskFull()
    if isinstance(error, OSError | OperationalError | paths.FolderGone) and not paths.is_writable():
        return FolderClosed()
    if not is_of_database(error):
        return None
    log.warning("The database fails: %s", error)
    return DiskFull() if disks.full() else DatabaseDown()  # PostgreSQL stops when it cannot write its log


def is_of_database(error: BaseException | None) -> bool:
    if not isinstance(error, OperationalError):
        return False
    if isinstance(cause := error.__cause__, sqlite3.Error):
        return getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")
    return not (getattr(cause, "sqlstate", None) or "").startswith(_BUGS)
