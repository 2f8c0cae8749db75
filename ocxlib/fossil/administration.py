"""The changes to a repository that are no artifacts: users, settings, statistics and the journal mode."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ocxlib import paths
from ocxlib.errors import OcxError

from . import program, users
from .repository import Repository

# Fossil's defaults let anyone pull everything and, on 2.21, write tickets.
_CAPABILITIES = {"nobody": "", "anonymous": "", "reader": "2ghjoprtz", "developer": "4Cbeiknuw"}


@contextmanager
def _writing(repository: Repository) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(repository.path, timeout=15, isolation_level="IMMEDIATE")) as db, db:
            yield db
    except sqlite3.OperationalError as error:
        raise OcxError(f"Cannot change {repository.path}: {error}. Fix that, and try again.") from error


def set_setting(repository: Repository, name: str, value: str) -> None:
    with _writing(repository) as db:
        _set(db, name, value)


def _set(db: sqlite3.Connection, name: str, value: str) -> None:
    db.execute("REPLACE INTO config(name, value, mtime) VALUES (?, ?, strftime('%s'))", (name, value))


def set_user(
    repository: Repository, login: str, capabilities: str, password: str | None = None, *, own: bool = False
) -> None:
    """Creates or changes a user. `own` marks it as OCX's, in the same transaction.

    One of OCX's that was deleted gets its old uid again if that is free, and so its old receipts.
    """
    secret = password and users.password_hash(repository.project_code, login, password)
    with _writing(repository) as db:
        (uid,) = db.execute(
            """INSERT INTO user(uid, login, pw, cap, info, mtime) VALUES (
                 (SELECT CAST(value AS INTEGER) FROM config WHERE name = ?5 EXCEPT SELECT uid FROM user),
                 ?1, coalesce(?2, ''), ?3, ?4, strftime('%s'))
               ON CONFLICT(login) DO UPDATE SET pw = coalesce(?2, pw), cap = ?3, mtime = strftime('%s')
               RETURNING uid""",
            (
                login,
                secret,
                capabilities,
                "Created and used by OCX" if own else "",
                users.OWN_MARK + login if own else None,
            ),
        ).fetchone()
        if own:
            _set(db, users.OWN_MARK + login, str(uid))


@contextmanager
def new_repository(path: Path, title: str, admin: str, password: str, *, bare: bool = False) -> Iterator[Repository]:
    """A visitor can neither read nor write it. It appears at `path` only once the block has ended.

    A bare one lacks the empty first check-in on trunk, which only an import of nothing leaves out.
    """
    temp = path.with_suffix(".draft")
    temp.unlink(missing_ok=True)
    program.run(*(("import", "--git") if bare else ("init",)), "--admin-user", admin, temp, home=paths.inside("fossil"))
    with Repository(temp) as repository:
        set_user(repository, admin, "s", password)
        for category, capabilities in _CAPABILITIES.items():
            set_user(repository, category, capabilities)
        # A push would start Fossil's backoffice, which lingers and would put its journal beside the next draft.
        for name, value in {"project-name": title, "index-page": "/forum", "backoffice-disable": "1"}.items():
            set_setting(repository, name, value)
        yield repository
        with _writing(repository) as db:
            db.execute("DELETE FROM config WHERE name = 'backoffice-disable'")
    temp.rename(path)


def drop_outgrown_statistics(repository: Repository) -> None:
    """Fossil 2.27 counts the rows only while it has no counts, and SQLite scans a table that it takes for tiny."""
    outgrown = """SELECT 1 FROM sqlite_stat1
                  WHERE tbl = 'blob' AND max(10 * CAST(stat AS INTEGER), 500) < (SELECT max(rid) FROM blob)"""
    with suppress(sqlite3.Error, OcxError):  # the next push tries again
        if repository.value("SELECT 1 FROM pragma_table_info('sqlite_stat1')") and repository.value(outgrown):
            with closing(sqlite3.connect(repository.path, timeout=0.1, isolation_level=None)) as db:
                db.execute("DROP TABLE sqlite_stat1")


def uses_wal(repository: Repository) -> bool:
    return bool(repository.value("PRAGMA journal_mode") == "wal")


def turn_on_wal(repository: Repository) -> None:
    with _writing(repository) as db:
        if db.execute("PRAGMA journal_mode = WAL").fetchone()[0] != "wal":
            raise OcxError(f"{repository.path} cannot use WAL. Move it to a local disk.")


def checkpoint(path: Path) -> None:
    """Moves what WAL holds into the file itself, so that a copy of that one file is whole."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=1)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
