"""A project's index: one SQLite file with FTS5, which can be deleted at any time. No Django."""

import re
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ocxlib import paths
from ocxlib.connection_pool import Pool
from ocxlib.errors import Busy, OcxError

Db = sqlite3.Connection

TOKENIZER = "tokenize = 'porter unicode61 remove_diacritics 2'"
MOST_TERMS = 1000
_CANDIDATES = 500
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an and are as at be been but by can could did do does for from had has have he her his how i if in into is
        it its me my of on or our s she so than that the their them then there these they this to was we were what when
        where which who whom whose why will with would you your""",
    )
)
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


def key_words(text: str) -> list[str]:
    """Without the common English ones, unless there is no other."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text).lower())
    return [word for word in words if word not in _STOP_WORDS] or words


def terms_of(query: str) -> list[str]:
    """Only words reach FTS5, so any text is a valid query."""
    terms = list(dict.fromkeys(key_words(query)))
    if len(terms) > MOST_TERMS:
        raise OcxError(f"A search takes up to {MOST_TERMS} different words, and this has {len(terms):,}. Use fewer.")
    return terms


def any_of(terms: list[str]) -> str:
    return " OR ".join(f'"{term}"' for term in terms)


def candidate_queries(counts: dict[str, int]) -> list[str]:
    """Queries for the rows that are worth scoring, or none if all are. Scoring is most of a search's time.

    They are those with one of the rarest terms, or with the next and any other. `counts` has each term's rows. No query
    names a term twice, so a row's best score among them is its true one.
    """
    common, rare, total = sorted(counts, key=counts.__getitem__), list[str](), 0
    while common and (not total or total + counts[common[0]] <= _CANDIDATES):
        total += counts[common[0]]
        rare.append(common.pop(0))
    both = [
        f"({any_of(one)}) AND ({any_of(other)})" for one, other in ((rare, common), (common[:1], common[1:])) if other
    ]
    return both and [any_of(rare), *both]
