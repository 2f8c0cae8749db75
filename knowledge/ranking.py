"""Rank and count the documents that match a query. No Django."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from sqlite3 import Row

from . import documents, excerpts
from .documents import FIRST_IDS, KIND_BITS
from .index import Db
from .query import Query, any_of

MOST = 1000
"""Results are counted up to this many of a kind, and listed up to this many in all."""

_ROWS = 100
_FEW = 5000
_CANDIDATES = 500
_COUNTS_KEPT = 8192
_WEAKEST_SHARE = 0.3
"""Of the best score. A collection (a pack, or else a kind) whose best is weaker gets no turn."""
_SCORE = "bm25(words, 3, 1, 1)"
_JOINED = "words CROSS JOIN passages p ON p.id = words.rowid"
_IS_SHOWN = ":collection IN ('', collection) AND hidden_with NOT IN (SELECT value FROM json_each(:hidden))"


@dataclass(frozen=True)
class Found:
    document: Row
    offset: int
    """Of the passage."""
    start: int
    """Of the first match in the excerpt."""
    line: int
    """Of that match."""
    excerpt: str
    words: int
    matched: float


@dataclass(frozen=True)
class Ranking:
    """Every condition is applied before the ranking."""

    db: Db
    query: Query
    kinds: Collection[str]
    pack: str = ""
    hidden: Collection[str] = ()
    """Threads, and versions of files."""

    def count(self, kind: str) -> int:
        """Up to one more than MOST."""
        if not (self.query.terms and self._sizes[kind]):
            return 0
        sql = f"""SELECT count(*) FROM (SELECT DISTINCT name FROM {_JOINED} WHERE words MATCH :match
                  AND words.rowid BETWEEN :first AND :last AND {_IS_SHOWN} LIMIT {MOST + 1})"""
        first, last = documents.id_range(kind)
        return int(self.db.execute(sql, self._given | {"first": first, "last": last}).fetchone()[0])

    def best(self, *, spread: bool = False) -> Iterator[Row]:
        """The best passage of each document. The order does not depend on how many are taken, so it can be paged.

        With `spread`, the packs and the kinds take turns.
        """
        seen = set()
        for passage in self._passages(spread) if self.query.terms and self.kinds else ():
            if (key := (kind_of(passage), passage["name"])) not in seen:
                seen.add(key)
                yield passage

    def words_in(self, passage: Row) -> int:
        return self.query.count_in(*self.db.execute("SELECT * FROM words WHERE rowid = ?", [passage["id"]]).fetchone())

    def found(self, passage: Row) -> Found:
        document = self.db.execute("SELECT * FROM documents WHERE id = ?", [passage["document"]]).fetchone()
        _, offset, line, text = self.db.execute("SELECT * FROM passage_texts WHERE id = ?", [passage["id"]]).fetchone()
        excerpt, count = excerpts.of(text, self.query), self.words_in(passage)
        line += text.count("\n", 0, excerpt.start)
        return Found(document, offset, offset + excerpt.start, line, excerpt.marked, count, self.query.share(count))

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return documents.sizes(self.db)

    @cached_property
    def _given(self) -> dict[str, object]:
        collection = self.pack and f"pack/{self.pack}"
        return {"match": self.query.some_words, "collection": collection, "hidden": json.dumps(list(self.hidden))}

    @cached_property
    def _is_match(self) -> str:
        ranges = ", ".join(str(FIRST_IDS[kind] >> KIND_BITS) for kind in self.kinds)
        is_all = all(kind in self.kinds for kind, size in self._sizes.items() if size)
        return "words MATCH :match" + ("" if is_all else f" AND words.rowid >> {KIND_BITS} IN ({ranges})")

    @property
    def _scored(self) -> str:
        return f"""SELECT p.id, document, name, collection, {_SCORE} AS score FROM {_JOINED}
                   WHERE {self._is_match} AND {_IS_SHOWN}"""

    def _passages(self, spread: bool) -> Iterator[Row]:
        """From the cheapest query to the dearest. Most searches need only the first."""
        if not spread:
            # Only the exact query finds a small pack's pages among a large one's.
            likely = [row for each in ([] if self.pack else self._candidate_queries()) for row in self._top(each)]
            yield from sorted(likely, key=lambda row: (row["score"], row["id"]))[:_ROWS]
            yield from (rows := self._top(self.query.some_words))
            if len(rows) < _ROWS:
                return
        sql = f"""WITH scored AS MATERIALIZED ({self._scored}),
                  best AS (SELECT *, min(score) FROM scored GROUP BY id >> {KIND_BITS}, name)"""
        turns = f"""score > {_WEAKEST_SHARE} * min(score) OVER (),
                    row_number() OVER (PARTITION BY collection ORDER BY score, id), """
        yield from self.db.execute(
            f"{sql} SELECT * FROM best ORDER BY {turns * spread}score, id LIMIT {MOST}", self._given
        ).fetchall()

    def _top(self, match: str) -> list[Row]:
        sql, order = self._scored, f"ORDER BY score, id LIMIT {_ROWS}"
        if not (self.pack or self.hidden):  # then only the best rows need be looked up
            best = f"SELECT rowid AS id, {_SCORE} AS score FROM words WHERE {self._is_match} {order}"
            sql = f"SELECT id, document, name, score FROM ({best}) CROSS JOIN passages USING (id)"
        return self.db.execute(f"{sql} {order}", self._given | {"match": match}).fetchall()

    def _candidate_queries(self) -> list[str]:
        if (size := sum(self._sizes.values())) < _FEW or self.query.has_phrase:
            return []
        most, sql = size // 1000 * 50, "SELECT count(*) FROM (SELECT 1 FROM words(?) LIMIT ?)"
        known = _counts(self.db.execute("PRAGMA database_list").fetchone()["file"], most)
        terms = [each.expression for each in self.query.terms]
        counts = {term: known.get(term) or self.db.execute(sql, [term, most]).fetchone()[0] for term in terms}
        if len(known) > _COUNTS_KEPT:
            known.clear()
        known |= counts
        return candidate_queries(counts)


def kind_of(passage: Row) -> str:
    return list(FIRST_IDS)[int(passage["id"]) >> KIND_BITS]


@lru_cache(8)
def _counts(file: str, most: int) -> dict[str, int]:
    """Terms' rows. One that is out of date changes only what is left unscored. `most` grows, and renews them."""
    return {}


def candidate_queries(counts: dict[str, int]) -> list[str]:
    """Queries for the rows that are worth scoring first, or none if all are. Scoring is most of a search's time.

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
