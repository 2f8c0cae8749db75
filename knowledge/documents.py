"""The index's section for pages, files, tickets and posts. No Django."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from sqlite3 import Row

from . import index, texts
from .index import Db

TABLES = {
    "documents": "TABLE documents(id INTEGER PRIMARY KEY, update_key, kind, name, title, version, pack, path, is_cut)",
    "passages": """TABLE passages(id INTEGER PRIMARY KEY, document, offset, capability, collection, thread)""",
    "words": f"VIRTUAL TABLE words USING fts5(title, body, {index.TOKENIZER})",
    "documents_by_update_key": "INDEX documents_by_update_key ON documents(update_key)",
    "documents_by_name": "INDEX documents_by_name ON documents(name COLLATE NOCASE)",
    "documents_cut": "INDEX documents_cut ON documents(kind) WHERE is_cut",
    "passages_by_document": "INDEX passages_by_document ON passages(document)",
}
CAPABILITIES = {"wiki": "j", "file": "o", "ticket": "r", "post": "2"}
"""The capability that reads each kind."""
OPEN, CLOSE = "\x02", "\x03"
"""Around a word that the query matched."""
CUT = "\n\n[… The rest is in Fossil.]"
"""Ends a text that is too long to be searched whole."""

_MARKED = re.compile(f"{OPEN}([^{CLOSE}]*)")
_ROWS = 100
_FEW = 5000
_COUNTS_KEPT = 8192
_WEAKEST_SHARE = 0.3
"""Of the best score. A collection (a pack, or else a kind) whose best is weaker gets no turn."""


@dataclass(frozen=True)
class Document:
    kind: str
    name: str
    title: str
    version: str
    path: str
    """Where Fossil shows this version."""
    text: str
    pack: str = ""
    is_titled: bool = True
    """A reply is shown under its thread's title, but not found by it."""
    thread: str = ""
    """The thread or the ticket that it was said on."""


@dataclass(frozen=True)
class Found:
    document: Row
    offset: int
    excerpt: str
    matched: float


def replace(db: Db, update_key: str, documents: Iterable[Document]) -> None:
    """Documents with one `update_key` change together, as a ticket's comments do."""
    for (old,) in db.execute("DELETE FROM documents WHERE update_key = ? RETURNING id", [update_key]).fetchall():
        passages = db.execute("DELETE FROM passages WHERE document = ? RETURNING id", [old]).fetchall()
        db.executemany("DELETE FROM words WHERE rowid = ?", passages)
    for each in documents:
        facts = [
            update_key,
            each.kind,
            each.name,
            each.title,
            each.version,
            each.pack,
            each.path,
            each.text.endswith(CUT),
        ]
        document = db.execute("INSERT INTO documents VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", facts).lastrowid
        title = each.title if each.name in (each.title, each.version) else f"{each.title} {each.name}"
        for offset, body in texts.passages(each.text.replace(OPEN, " ").replace(CLOSE, " ")):
            location = [document, offset, CAPABILITIES[each.kind], f"pack/{each.pack}" if each.pack else each.kind]
            passage = db.execute(
                "INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?)", [*location, each.thread]
            ).lastrowid
            db.execute(
                "INSERT INTO words(rowid, title, body) VALUES (?, ?, ?)", [passage, title * each.is_titled, body]
            )


def versions(db: Db, key_prefix: str) -> dict[str, str]:
    """By name."""
    sql = "SELECT name, version FROM documents WHERE update_key >= ?1 AND update_key < ?1 || char(1114111)"
    return dict(db.execute(sql, [key_prefix]).fetchall())


def cut(db: Db, capabilities: Collection[str]) -> list[Row]:
    return [
        row for row in db.execute("SELECT * FROM documents WHERE is_cut") if CAPABILITIES[row["kind"]] in capabilities
    ]


def named(db: Db, name: str, kind: str, pack: str) -> Row | None:
    """This pack's version first."""
    sql = "SELECT * FROM documents WHERE name = ? COLLATE NOCASE AND kind = ? ORDER BY pack != ?"
    found: Row | None = db.execute(sql, [name, kind, pack]).fetchone()
    return found


def search(
    db: Db,
    query: str,
    capabilities: Collection[str],
    limit: int,
    *,
    pack: str = "",
    spread: bool,
    hidden_threads: Collection[str] = (),
) -> list[Found]:
    """The best passage of each of the best documents. With `spread`, the packs and the kinds take turns."""
    if not (terms := index.terms_of(query)):
        return []
    given, ranked = {"capabilities": json.dumps(list(capabilities)), "collection": pack and f"pack/{pack}"}, []
    given["hidden"] = json.dumps(list(hidden_threads))
    # Only the exact query finds a small pack's pages among a large one's.
    for each in [] if pack or spread else _candidate_queries(db, terms):
        ranked += _ranked(db, given | {"match": each}, spread=False)
    best = _best(db, sorted(ranked, key=lambda passage: passage["score"]), limit)
    if len(best) < limit:
        given["match"] = index.any_of(terms)
        best = _best(db, ranked := _ranked(db, given, spread), limit)
        if len(best) < limit and len(ranked) == _ROWS:  # a long page or ticket has crowded the others out
            best = _best(db, _ranked(db, given, spread, one_each=True), limit)
    return [_found(db, passage, document, terms) for passage, document in best]


def _size(db: Db) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM passages").fetchone()[0])


def _candidate_queries(db: Db, terms: list[str]) -> list[str]:
    if (size := _size(db)) < _FEW:
        return []
    most, sql = size // 1000 * 50, "SELECT count(*) FROM (SELECT 1 FROM words(?) LIMIT ?)"
    known = _counts(db.execute("PRAGMA database_list").fetchone()["file"], most)
    counts = {term: known.get(term) or db.execute(sql, [index.any_of([term]), most]).fetchone()[0] for term in terms}
    if len(known) > _COUNTS_KEPT:
        known.clear()
    known |= counts
    return index.candidate_queries(counts)


@lru_cache(8)
def _counts(file: str, most: int) -> dict[str, int]:
    """Terms' rows. One that is out of date changes only what is left unscored. `most` grows, and renews them."""
    return {}


def compact(db: Db) -> None:
    """Whenever it has grown by a fiftieth. A search must look in each of FTS5's segments."""
    size = _size(db)
    before = db.execute("SELECT at FROM cursors WHERE part = 'compacted'").fetchone()
    if not before or not before[0] <= size <= before[0] * 1.02:
        db.execute("INSERT INTO words(words) VALUES ('optimize')")
        db.execute("REPLACE INTO cursors VALUES ('compacted', ?)", [size])


def _ranked(db: Db, given: dict[str, str], spread: bool, one_each: bool = False) -> list[Row]:
    sql = """SELECT p.id, document, offset, collection, bm25(words, 3, 1) AS score
             FROM words CROSS JOIN passages p ON p.id = words.rowid
             WHERE words MATCH :match AND capability IN (SELECT value FROM json_each(:capabilities))
               AND :collection IN ('', collection) AND thread NOT IN (SELECT value FROM json_each(:hidden))"""
    order = "score"
    reads_all = given["hidden"] == "[]" and set(json.loads(given["capabilities"])) >= set(CAPABILITIES.values())
    if one_each:
        sql = f"""WITH every AS MATERIALIZED ({sql}) SELECT every.id, document, offset, collection, min(score) AS score
                  FROM every CROSS JOIN documents d ON d.id = document GROUP BY kind, name"""
    elif reads_all and not (spread or given["collection"]):
        # Nothing is hidden from this reader, so only the best rows need be looked up.
        best = f"SELECT rowid AS id, bm25(words, 3, 1) AS score FROM words(:match) ORDER BY score LIMIT {_ROWS}"
        sql = f"SELECT id, document, offset, score FROM ({best}) CROSS JOIN passages USING (id)"
    if spread:
        sql = f"""WITH scored AS MATERIALIZED ({sql}), best AS (SELECT *, min(score) FROM scored GROUP BY document)
                  SELECT *, row_number() OVER (PARTITION BY collection ORDER BY score) AS turn,
                  score > {_WEAKEST_SHARE} * min(score) OVER () AS is_weak FROM best"""
        order = "is_weak, turn, score"
    return db.execute(f"{sql} ORDER BY {order} LIMIT {_ROWS}", given).fetchall()


def _best(db: Db, passages: list[Row], limit: int) -> list[tuple[Row, Row]]:
    best: dict[tuple[str, str], tuple[Row, Row]] = {}
    for passage in passages:
        document = db.execute("SELECT * FROM documents WHERE id = ?", [passage["document"]]).fetchone()
        best.setdefault((document["kind"], document["name"]), (passage, document))
        if len(best) == limit:
            break
    return list(best.values())


def _found(db: Db, passage: Row, document: Row, terms: list[str]) -> Found:
    sql = """SELECT snippet(words, 1, ?1, ?2, '…', 48), highlight(words, 0, ?1, ?2) || highlight(words, 1, ?1, ?2)
             FROM words WHERE words MATCH ?3 AND rowid = ?4"""
    excerpt, marked = db.execute(sql, [OPEN, CLOSE, index.any_of(terms), passage["id"]]).fetchone()
    stems = set(map(_stem, _MARKED.findall(marked)))
    matched = sum(_stem(term) in stems for term in terms) / len(terms)
    return Found(document, passage["offset"], " ".join(excerpt.split())[:600], round(matched, 2))


def _stem(word: str) -> str:
    """Roughly. FTS5 does not say which term a word matched."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFD", word.lower())))[:3]
