"""Search a project as one reader, and read what was found."""

import json
from sqlite3 import Row
from typing import Self

from core.accounts.people import Actor
from core.mirror import lookup
from core.mirror.conversation import Topic
from core.mirror.models import Post, TicketChange, WikiVersion
from ocxlib.errors import NotFound
from ocxlib.tools.toolkit import Record, about

from . import documents, indexer, packs, texts
from .documents import CAPABILITIES, CLOSE, OPEN, Found


class Source(Record):
    id: str = about("The hash of this version. Give it to read_source.")
    kind: str = about("wiki, file, ticket or post.")
    name: str
    title: str
    pack: str | None
    url: str

    @classmethod
    def of(cls, url: str, document: Row, **more: object) -> Self:
        facts = {name: document[name] for name in ("kind", "name", "title")}
        facts |= {"id": document["version"], "pack": document["pack"] or None}
        return cls.model_validate(facts | {"url": url + document["path"], **more})


class Hit(Source):
    offset: int = about("Where the passage with the excerpt begins.")
    matched: float = about("The share of the query's words that are in that passage, from 0 to 1.")
    text: str = about("An excerpt.")

    @classmethod
    def of_all(cls, actor: Actor, found: list[Found]) -> list[Self]:
        url, unmarked = actor.project.url, str.maketrans("", "", OPEN + CLOSE)
        return [
            cls.of(url, each.document, offset=each.offset, matched=each.matched, text=each.excerpt.translate(unmarked))
            for each in found
        ]


def search(
    actor: Actor, query: str, limit: int, *, pack: str = "", spread: bool = False, matched: float = 0
) -> list[Found]:
    name = packs.find(actor, pack).name if pack.strip() else ""
    with indexer.SECTION.current(actor.project) as db:
        hidden = actor.hidden_threads
        best = documents.search(db, query, actor.capabilities, limit, pack=name, spread=spread, hidden_threads=hidden)
    found = [each for each in best if each.matched >= matched and not _is_hidden(actor, each)]
    actor.note_read({CAPABILITIES[each.document["kind"]] for each in found})
    return found


def _is_hidden(actor: Actor, found: Found) -> bool:
    """The main branch's files may be a task's solution."""
    return (
        found.document["kind"] == "file"
        and bool(actor.hidden_checkins)
        and not _files(actor, found.document["version"])
    )


def partly_searched(actor: Actor) -> list[Source]:
    """What is too long for its end to be searched."""
    with indexer.SECTION.current(actor.project) as db:
        return [Source.of(actor.project.url, row) for row in documents.cut(db, actor.capabilities)]


def read(actor: Actor, typed: str) -> tuple[str, str, str, str]:
    """The version, kind, name and text of any version, also one that the index no longer holds."""
    prefix = lookup.hash_in(typed) or "none"
    kinds: dict[str, type[WikiVersion | Post | TicketChange]] = {
        "wiki": WikiVersion,
        "post": Post,
        "ticket": TicketChange,
    }
    found = []
    for kind, model in kinds.items():
        rows = model.objects.filter(lookup.beginning("artifact__hash", prefix), artifact__project=actor.project)
        for row in rows.select_related("artifact")[:2] if actor.can(CAPABILITIES[kind]) else ():
            if isinstance(row, WikiVersion) or Topic.of(row).id not in actor.hidden_threads:
                found.append((row.artifact.hash, kind, getattr(row, "name", ""), indexer.text_of(row)))
    found = found or (_files(actor, prefix) if actor.can("o") else [])
    if len(found) != 1:
        cause = "More than one source has" if found else "No source that you may read has"
        raise NotFound(f'{cause} the id "{typed.strip()[:80]}". Give an id from `search`.')
    actor.note_read(CAPABILITIES[found[0][1]])
    return found[0]


def _files(actor: Actor, prefix: str) -> list[tuple[str, str, str, str]]:
    sql = """SELECT b.uuid, min(f.name) FROM blob b CROSS JOIN mlink m ON m.fid = b.rid
             CROSS JOIN filename f USING (fnid) WHERE b.uuid >= ?1 AND b.uuid < ?1 || 'g'
               AND (SELECT uuid FROM blob WHERE rid = m.mid) NOT IN (SELECT value FROM json_each(?2))
             GROUP BY b.uuid LIMIT 2"""
    with actor.project.open() as repository:
        names = dict(repository.query(sql, prefix, json.dumps(list(actor.hidden_checkins))))
        blobs = [each for each in repository.blobs(names) if not (each.held or each.shunned)]
        return [(each.hash, "file", names[each.hash], indexer.file_text(repository.read(each.hash))) for each in blobs]


def see_also(actor: Actor, version: str, kind: str, name: str, text: str) -> list[Source]:
    """A page links to pages, and a file to files, so they need no further right."""
    links, found = texts.see_also(text, name) if kind in ("wiki", "file") else [], {}
    if links:
        with indexer.SECTION.current(actor.project) as db:
            own = db.execute(
                "SELECT pack FROM documents WHERE name = ? COLLATE NOCASE AND version = ?", [name, version]
            )
            pack = next((row["pack"] for row in own), "")
            for names in links:
                spellings = [*names, *(each.removesuffix(".md") for each in names)]
                if row := next(filter(None, (documents.named(db, each, kind, pack) for each in spellings)), None):
                    found[row["version"]] = Source.of(actor.project.url, row)
    return [source for other, source in found.items() if other != version]
