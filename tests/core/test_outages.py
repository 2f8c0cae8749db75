import sqlite3
from contextlib import closing

import psycopg
import pytest
from django.contrib.sessions.backends.base import UpdateError
from django.contrib.sessions.exceptions import SessionInterrupted
from django.db import OperationalError, connection

from core import outages
from ocxlib import disks, paths
from ocxlib.errors import DiskFull


def as_django_raises(cause):
    error = OperationalError(*cause.args)
    error.__cause__ = cause
    return error


def test_a_locked_sqlite_is_an_outage(tmp_path):
    path = tmp_path / "db"
    with closing(sqlite3.connect(path)) as holder, closing(sqlite3.connect(path, timeout=0)) as other:
        holder.execute("BEGIN IMMEDIATE")
        with pytest.raises(sqlite3.OperationalError) as raised:
            other.execute("BEGIN IMMEDIATE")
    assert isinstance(outages.behind(as_django_raises(raised.value)), outages.DatabaseDown)


@pytest.mark.django_db
def test_a_wrong_query_is_a_bug():
    with pytest.raises(OperationalError) as raised, connection.cursor() as cursor:
        cursor.execute("SELECT absent FROM mirror_project")
    assert outages.behind(raised.value) is None
    assert outages.behind(as_django_raises(psycopg.errors.StatementTooComplex())) is None
    assert outages.behind(as_django_raises(psycopg.errors.DeadlockDetected())) is None


def test_it_is_found_behind_a_session_that_could_not_be_saved():
    interrupted = SessionInterrupted()
    interrupted.__context__ = UpdateError()
    assert outages.behind(interrupted) is None
    interrupted.__context__.__context__ = as_django_raises(psycopg.errors.ReadOnlySqlTransaction())
    assert isinstance(outages.behind(interrupted), outages.DatabaseDown)


def test_a_postgresql_that_is_gone_is_put_down_to_a_disk_that_is_full(tmp_path, monkeypatch):
    with pytest.raises(psycopg.OperationalError) as raised:
        psycopg.connect(host=str(tmp_path))
    assert isinstance(outages.behind(as_django_raises(raised.value)), outages.DatabaseDown)
    monkeypatch.setattr(disks, "full", lambda: [paths.data()])
    assert isinstance(outages.behind(as_django_raises(raised.value)), DiskFull)
