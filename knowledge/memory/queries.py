"""Read the memory as one reader."""

import hashlib
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import combinations
from sqlite3 import Row
from typing import Any, Self

from core.mirror import lookup, sealed_files
from knowledge import index
from knowledge.index import Db
from knowledge.query import Query
from ocxlib.errors import NotFound
from ocxlib.tools.toolkit import Record, about

from . import item_index
from .access import VISIBLE, Reader
from .citations import CurrentSources
from .storage import Citation

_MATCHING = "item_words CROSS JOIN items ON item_words.rowid = number"
_WEIGHT = """(1 + 0.25 * (status = 'knowledge'))
             * (1 + max(-0.9, min(1, 0.15 * (SELECT total(weight) FROM votes WHERE item = id))))"""
_SHOWN_CHARACTERS = 600
_RETRIEVAL_SECONDS = 30 * 86400
_RETRIEVALS = "CREATE TABLE IF NOT EXISTS retrievals(id PRIMARY KEY, login, items, at)"
_NEGATIONS = frozenset(("no", "not", "never", "t", "cannot", "without"))


class Item(Record):
    id: str
    status: str = about("knowledge, once a person has confirmed it, or unconfirmed.")
    stale: bool = about("Its source has changed since.")
    scope: str
    visibility: str
    sender: str
    at: datetime
    source: str = about("What it cites.")
    url: str = about("That version of the source, in Fossil.")
    corrects: str | None
    text: str

    @classmethod
    def of(cls, row: Row, current_sources: CurrentSources, url: str, *, whole: bool = False) -> Self:
        source = Citation.read(fields) if (fields := json.loads(row["source"])) else None
        scope = ", ".join(f"{level} {short(name)}" for level, name in json.loads(row["scope"]).items())
        is_cut = not whole and len(row["text"]) > _SHOWN_CHARACTERS
        return cls(
            id=row["id"],
            status=row["status"],
            stale=bool(source and current_sources.is_stale(source)),
            scope=scope or "project",
            visibility=row["visibility"],
            sender=row["by"],
            at=row["at"],
            source=f"{source.kind} {short(source.name)}" if source else "its writer's word",
            url=f"{url}/info/{source.version if source else row['id']}",
            corrects=row["corrects"] or None,
            text=row["text"][:_SHOWN_CHARACTERS] + "… (brain_get has the rest)" if is_cut else row["text"],
        )


def short(name: str) -> str:
    return name[:10] if re.fullmatch(r"[0-9a-f]{40,64}", name) else name


@dataclass(frozen=True)
class Memory:
    """One state of it. Every condition is applied before the ranking."""

    db: Db
    reader: Reader

    @cached_property
    def current_sources(self) -> CurrentSources:
        return CurrentSources(self.reader.actor.project)

    def rows(self, condition: str, query: str = "", limit: int = 10, offset: int = 0, **values: object) -> list[Row]:
        """The best for a query, or else the newest."""
        order = f"bm25(item_words) * {_WEIGHT}, number DESC" if query.strip() else "number DESC"
        text = "text" if query.strip() else "(SELECT text FROM item_words WHERE rowid = number) AS text"
        return self._select(
            f"items.*, {text}", condition, query, f"ORDER BY {order} LIMIT {limit} OFFSET {offset}", values
        )

    def counts(self, by: str, condition: str, query: str = "") -> dict[Any, int]:
        return {row[0]: row[1] for row in self._select(f"{by}, count(*)", condition, query, "GROUP BY 1", {})}

    def count(self, condition: str, query: str, most: int) -> int:
        return len(self._select("1", condition, query, f"LIMIT {most}", {}))

    def _select(self, what: str, condition: str, query: str, rest: str, values: dict[str, object]) -> list[Row]:
        rows = f"{_MATCHING} WHERE item_words MATCH :terms AND" if query.strip() else "items WHERE"
        values = values | self.reader.values | {"terms": Query.parse(query).some_words}
        return self.db.execute(f"SELECT {what} FROM {rows} {condition} {rest}", values).fetchall()

    def items(self, rows: list[Row], *, whole: bool = False) -> list[Item]:
        """The only way in which items' words leave the memory."""
        actor, url = self.reader.actor, self.reader.actor.project.url
        actor.note_read("".join(row["needs"] for row in rows))
        others = (row for row in rows if not self._is_runs_own(row))
        if actor.run and (closed := [row["id"] for row in others if row["visibility"] != "public"]):
            sealed_files.note_items_read(actor.project.name, actor.run.id, closed)
        return [Item.of(row, self.current_sources, url, whole=whole) for row in rows]

    def _is_runs_own(self, row: Row) -> bool:
        """A run learns nothing from what it wrote itself."""
        actor = self.reader.actor
        return bool(
            actor.run and row["by"] == actor.login and json.loads(row["context"]).get("session") == actor.run.id
        )

    def one(self, typed: str, condition: str = VISIBLE) -> Row:
        prefix = lookup.hash_in(typed) or "none"
        found = self.rows(f"id >= :prefix AND id < :prefix || 'g' AND {condition}", limit=2, prefix=prefix)
        if len(found) != 1:
            cause = "More than one item has" if found else "No item that you may read in this context has"
            raise NotFound(f'{cause} the id "{typed.strip()[:80]}". Give the whole id, and the context that found it.')
        return found[0]

    def retrieval(self, rows: list[Row]) -> str | None:
        """Remembers what was handed out, for the feedback on it. This ends the one state."""
        if not rows:
            return None
        login, items = self.reader.actor.login, json.dumps([row["id"] for row in rows])
        id = hashlib.sha256(f"{login} {items}".encode()).hexdigest()[:24]
        self.db.commit()
        with index.writing(self.db):
            self.db.execute(_RETRIEVALS)
            self.db.execute(
                "DELETE FROM retrievals WHERE rowid = (SELECT min(rowid) FROM retrievals) AND at < ?",
                [time.time() - _RETRIEVAL_SECONDS],
            )
            self.db.execute("REPLACE INTO retrievals VALUES (?, ?, ?, ?)", [id, login, items, time.time()])
        return id

    def retrieved(self, typed: str) -> list[str]:
        found = None
        if self.db.execute("SELECT 1 FROM sqlite_master WHERE name = 'retrievals'").fetchone():
            sql = "SELECT items FROM retrievals WHERE id >= ?1 AND id < ?1 || 'g' AND login = ?2"
            found = self.db.execute(sql, [lookup.hash_in(typed) or "none", self.reader.actor.login]).fetchone()
        if not found:
            raise NotFound(f'You have no retrieval "{typed.strip()[:80]}". Give the one that brain_search returned.')
        return list(json.loads(found[0]))


@contextmanager
def opened(reader: Reader) -> Iterator[Memory]:
    with item_index.SECTION.current(reader.actor.project) as db:
        yield Memory(db, reader)


def contradictions(memory: Memory, rows: list[Row]) -> list[str]:
    """Corrections that wait, and items that are worded alike but for a number or a negation."""
    ids = json.dumps([row["id"] for row in rows])
    among = "(SELECT value FROM json_each(:ids))"
    waiting = memory.rows(
        f"status = 'unconfirmed' AND (corrects IN {among} OR id IN {among}) AND {VISIBLE}", limit=50, ids=ids
    )
    found = {(row["corrects"], row["id"]): "is corrected by" for row in waiting if row["corrects"]}
    for one, other in combinations(
        sorted((row for row in rows if not row["series"]), key=lambda row: row["number"]), 2
    ):
        if _disagree(one["text"], other["text"]):
            found.setdefault((one["id"], other["id"]), "may disagree with")
    return [f"{one[:10]} {how} {other[:10]}" for (one, other), how in found.items()]


def _disagree(one: str, other: str) -> bool:
    first, second = (set(re.findall(r"\w+", text.lower())) for text in (one, other))
    numbers = [{word for word in words if any(map(str.isdigit, word))} for words in (first, second)]
    plain = [words - own - _NEGATIONS for words, own in zip((first, second), numbers, strict=True)]
    differs = (all(numbers) and numbers[0] != numbers[1]) or bool(first & _NEGATIONS) != bool(second & _NEGATIONS)
    return differs and len(plain[0] & plain[1]) > 0.6 * len(plain[0] | plain[1])
