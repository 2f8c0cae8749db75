"""Search a project as one reader."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import Self
from urllib.parse import urlencode

from django.urls import reverse

from core.accounts.people import Actor
from core.web.pages import public_url
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import plain_name
from ocxlib.tools.toolkit import about

from . import documents, indexer, packs, ranking, records, sources
from .documents import CAPABILITIES
from .excerpts import CLOSE, OPEN
from .query import Query
from .ranking import MOST, Found, Ranking
from .sources import Source

KINDS = {
    "wiki": "Wiki",
    "file": "Documents",
    "code": "Code",
    "ticket": "Tickets",
    "post": "Posts",
    "run": "Runs",
    "change": "Changes",
    "check-in": "Check-ins",
}
_RECORDS_BESIDE_TEXTS = 5
"""Of each kind."""
_CHECKED = 200
"""How many of the best texts are checked for a share of the words."""


class Hit(Source):
    offset: int = about("Where the passage with the excerpt begins.")
    line: int = about("The line of the excerpt's first match.")
    matched: float = about("The share of the query's words that are in that passage, from 0 to 1.")
    words: int = about("How many those are.")
    text: str = about("An excerpt.")
    passage_url: str = about("The dashboard's page, at that match.")

    @classmethod
    def of_all(cls, actor: Actor, found: list[Found]) -> list[Self]:
        url, dashboard, unmarked = actor.project.url, public_url(), str.maketrans("", "", OPEN + CLOSE)
        return [
            cls.of(
                url,
                each.document,
                **{name: getattr(each, name) for name in ("offset", "line", "matched", "words")},
                text=each.excerpt.translate(unmarked),
                passage_url=dashboard + passage_path(actor, each),
            )
            for each in found
        ]


@dataclass(frozen=True)
class Results:
    records: list[records.Match]
    found: list[Found]
    counts: dict[str, int]
    """By kind, up to one more than MOST."""
    listed: int
    """How many there are to page through."""
    partly_searched: list[Source]
    """What is too long for its end to be searched."""


def passage_path(actor: Actor, found: Found, typed: str = "") -> str:
    """With `typed`, the page marks those words."""
    document = found.document
    asked = {"path": document["name"] if document["kind"] in ("file", "code") else "", "line": found.line, "q": typed}
    path = reverse("source", args=[actor.project.name, document["version"]])
    return f"{path}?{urlencode({name: value for name, value in asked.items() if value})}#passage"


def kinds_named(typed: Collection[str]) -> set[str]:
    labels = {name: kind for kind, label in KINDS.items() for name in (kind, f"{kind}s", label.lower())}
    for name in (names := set(filter(None, map(plain_name, typed)))):
        if name not in labels:
            raise OcxError(f'There is no kind "{name[:40]}". Choose from {", ".join(KINDS)}.')
    return {labels[name] for name in names}


def search(
    actor: Actor,
    typed: str,
    limit: int,
    offset: int = 0,
    *,
    kinds: Collection[str] = (),
    pack: str = "",
    spread: bool = False,
    matched: float = 0,
) -> Results:
    """Texts are paged, with a few records before the first. If `kinds` names no text, the records are paged."""
    query, pack = Query.parse(typed), packs.find(actor, pack).name if pack.strip() else ""
    # A person is told what the other kinds hold. A run would have to be noted as having read them.
    chosen = set(kinds or KINDS)
    counted = chosen if actor.run or matched else set(KINDS)
    wants_records = not pack and (counted - CAPABILITIES.keys() or records.is_id(typed))
    entries = (
        [each for each in records.find(actor, typed, query, matched) if each.kind in counted] if wants_records else []
    )
    readable = [kind for kind in CAPABILITIES if kind in counted and actor.can(CAPABILITIES[kind])]
    hidden = [*actor.hidden_threads, *sources.hidden_files(actor)]
    with indexer.SECTION.current(actor.project) as db:
        ranked = Ranking(db, query, [kind for kind in readable if kind in chosen], pack, hidden)
        best = ranked.best(spread=spread)
        if matched:
            kept = [each for each in islice(best, _CHECKED) if query.share(ranked.words_in(each)) >= matched]
            best, counts = iter(kept), Counter(map(ranking.kind_of, kept))
        else:
            counts = +Counter({kind: ranked.count(kind) for kind in readable})
        listed = min(sum(counts[kind] for kind in chosen), MOST)
        found = list(map(ranked.found, islice(best, min(offset, listed), min(offset + limit, listed))))
        cut = [row for row in documents.cut(db, ranked.kinds, hidden) if pack in ("", row["pack"])]
    # A count tells something too.
    actor.note_read({CAPABILITIES[kind] for kind in counts} | {each for entry in entries for each in entry.needs})
    counts.update(each.kind for each in entries)
    entries = [each for each in entries if each.kind in chosen]
    if chosen & CAPABILITIES.keys():
        entries = [] if offset else _first_of_each_kind(entries)
    else:
        listed, entries = min(len(entries), MOST), entries[:MOST][offset : offset + limit]
    return Results(
        records.shown(actor, entries),
        found,
        {kind: min(counts[kind], MOST + 1) for kind in KINDS if counts[kind]},
        listed,
        [Source.of(actor.project.url, row) for row in cut],
    )


def _first_of_each_kind(entries: list[records.Entry]) -> list[records.Entry]:
    taken, first = Counter[str](), []
    for entry in entries:
        taken[entry.kind] += 1
        first += [entry] * (taken[entry.kind] <= _RECORDS_BESIDE_TEXTS)
    return first
