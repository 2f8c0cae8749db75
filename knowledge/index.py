"""A project's index: one SQLite file with FTS5, which can be deleted at any time. No Django."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ocxlib import paths
from ocxlib.connection_pool import Pool
from ocxlib.errors import Busy

Db = sqlite3.Connection

TOKENIZER = "tokenize = 'ascii'"
"""FTS5 is given finished tokens, and only splits them at the spaces."""
_SETTINGS = (
    "PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16000; PRAGMA temp_store = MEMORY"
)
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _connect(path: Path) -> Db:
    db = sqlite3.connect(path, timeout=20, isolation_level=None, check_same_thread=False)
    db.row_factory = sqlite3.Row
    try:
        db.executescript(_SETTINGS)
    except sqlite3.Error:
        db.close()
        raise
    return db


_pool = Pool(_connect, Db.rollback, most_idle=4)


def path_of(project: str) -> Path:
    return paths.inside("index") / f"{project}.sqlite3"


@contextmanager
def opened(project: str) -> Iterator[Db]:
    path = path_of(project)
    try:
        if not path.exists():
            _create(path)
        with _pool.borrow(path) as db:
            yield db
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _DAMAGED:
            remove(project)
        if code in (*_DAMAGED, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL):
            raise Busy(f"The index cannot be used just now ({error}). Try again in a moment.") from error
        raise


def _create(path: Path) -> None:
    """Aside, because two connections that turn on WAL together do not wait for each other."""
    with paths.Lock(path.with_suffix(".lock")):
        if not path.exists():
            remove(path.stem)
            with closing(sqlite3.connect(new := path.with_suffix(".new"))) as db:
                db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS cursors(part PRIMARY KEY, at)")
            new.rename(path)


def remove(project: str) -> None:
    for end in ("-wal", "-shm", ""):
        Path(f"{path_of(project)}{end}").unlink(missing_ok=True)


@contextmanager
def writing(db: Db) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
