"""The index's section for pages, files, code, tickets and posts. No Django."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from sqlite3 import Row

from . import index, markup, texts, words
from .excerpts import CLOSE, OPEN
from .index import Db
from .markup import Form

TABLES = {
    "documents": "TABLE documents(id INTEGER PRIMARY KEY, update_key, kind, name, title, version, pack, path, is_cut)",
    "passages": "TABLE passages(id INTEGER PRIMARY KEY, document, name, collection, hidden_with)",
    "passage_texts": "TABLE passage_texts(id INTEGER PRIMARY KEY, offset, line, text)",
    "words": f"VIRTUAL TABLE words USING fts5(title, body, parts, {index.TOKENIZER})",
    "documents_by_update_key": "INDEX documents_by_update_key ON documents(update_key)",
    "documents_by_name": "INDEX documents_by_name ON documents(name COLLATE NOCASE)",
    "documents_by_version": "INDEX documents_by_version ON documents(version)",
    "documents_cut": "INDEX documents_cut ON documents(kind) WHERE is_cut",
    "passages_by_document": "INDEX passages_by_document ON passages(document)",
}
CAPABILITIES = {"wiki": "j", "file": "o", "code": "o", "ticket": "r", "post": "2"}
"""The capability that reads each kind."""
KIND_BITS = 40
FIRST_IDS = {kind: number << KIND_BITS for number, kind in enumerate(CAPABILITIES)}
"""Each kind's passages have a range of ids, so that FTS5 can tell the kind without looking a row up."""
CUT = "\n\n[… The rest is in Fossil.]"
"""Ends a text that is too long to be searched whole."""

_ADDRESS = re.compile(r"https?://[^\s<>\"()\[\]|]+")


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
    form: Form = Form.MARKDOWN


def replace(db: Db, update_key: str, documents: Iterable[Document]) -> None:
    """Documents with one `update_key` change together, as a ticket's comments do."""
    for (old,) in db.execute("DELETE FROM documents WHERE update_key = ? RETURNING id", [update_key]).fetchall():
        passages = db.execute("DELETE FROM passages WHERE document = ? RETURNING id", [old]).fetchall()
        db.executemany("DELETE FROM words WHERE rowid = ?", passages)
        db.executemany("DELETE FROM passage_texts WHERE id = ?", passages)
    for each in documents:
        facts = update_key, each.kind, each.name, each.title, each.version, each.pack, each.path
        sql = "INSERT INTO documents VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
        _add_passages(db, db.execute(sql, [*facts, each.text.endswith(CUT)]).lastrowid, each)


def _add_passages(db: Db, id: int | None, document: Document) -> None:
    title = (
        document.title if document.name in (document.title, document.version) else f"{document.title} {document.name}"
    )
    title, title_parts = words.columns(title * document.is_titled)
    shown = markup.blanked(document.text, document.form).replace(OPEN, " ").replace(CLOSE, " ")
    collection, line = f"pack/{document.pack}" if document.pack else document.kind, 1
    location = id, document.name, collection, document.thread or document.version
    for passage, (offset, written) in enumerate(texts.passages(document.text), _last_id(db, document.kind) + 1):
        text = shown[offset : offset + len(written)]
        body, parts = words.columns(text)
        # A link's address is not shown, but people look for it.
        addresses, _ = words.columns(" ".join(each for each in _ADDRESS.findall(written) if each not in text))
        db.execute("INSERT INTO passages VALUES (?, ?, ?, ?, ?)", [passage, *location])
        db.execute("INSERT INTO passage_texts VALUES (?, ?, ?, ?)", [passage, offset, line, text])
        row = passage, title, body, " ".join(filter(None, (title_parts, parts, addresses)))
        db.execute("INSERT INTO words(rowid, title, body, parts) VALUES (?, ?, ?, ?)", row)
        line += written.count("\n")


def id_range(kind: str) -> tuple[int, int]:
    return FIRST_IDS[kind], FIRST_IDS[kind] + (1 << KIND_BITS) - 1


def _last_id(db: Db, kind: str) -> int:
    last = db.execute("SELECT max(id) FROM passages WHERE id BETWEEN ? AND ?", id_range(kind)).fetchone()[0]
    return int(last or FIRST_IDS[kind])


def sizes(db: Db) -> dict[str, int]:
    """About how many passages each kind has. It is 0 only if there is none."""
    return {kind: _last_id(db, kind) - first for kind, first in FIRST_IDS.items()}


def versions(db: Db, key_prefix: str) -> dict[str, str]:
    """By name."""
    sql = "SELECT name, version FROM documents WHERE update_key >= ?1 AND update_key < ?1 || char(1114111)"
    return dict(db.execute(sql, [key_prefix]).fetchall())


def cut(db: Db, kinds: Collection[str], hidden: Collection[str]) -> list[Row]:
    sql = """SELECT *, (SELECT hidden_with FROM passages WHERE document = d.id) AS hidden_with
             FROM documents d WHERE is_cut"""
    return [row for row in db.execute(sql) if row["kind"] in kinds and row["hidden_with"] not in hidden]


def named(db: Db, name: str, kind: str, pack: str) -> Row | None:
    """This pack's version first."""
    sql = "SELECT * FROM documents WHERE name = ? COLLATE NOCASE AND kind = ? ORDER BY pack != ?"
    found: Row | None = db.execute(sql, [name, kind, pack]).fetchone()
    return found


def at_version(db: Db, version: str, name: str) -> Row | None:
    """Of several files with the same content, the one of this name."""
    sql = "SELECT * FROM documents WHERE version = ? ORDER BY name != ?"
    found: Row | None = db.execute(sql, [version, name]).fetchone()
    return found


def compact(db: Db) -> None:
    """Whenever it has grown by a fiftieth. A search must look in each of FTS5's segments."""
    size = sum(sizes(db).values())
    before = db.execute("SELECT at FROM cursors WHERE part = 'compacted'").fetchone()
    if not before or not before[0] <= size <= before[0] * 1.02:
        db.execute("INSERT INTO words(words) VALUES ('optimize')")
        db.execute("REPLACE INTO cursors VALUES ('compacted', ?)", [size])
