"""Read what a search has found, as one reader."""

import json
from dataclasses import dataclass
from sqlite3 import Row
from typing import Self

from core.accounts.people import Actor
from core.mirror import lookup
from core.mirror.conversation import Topic
from core.mirror.models import Post, TicketChange, WikiVersion
from ocxlib.errors import NotFound
from ocxlib.tools.toolkit import Record, about

from . import documents, file_index, indexer, markup, texts
from .documents import CAPABILITIES
from .markup import Form

_MODELS: dict[str, type[WikiVersion | Post | TicketChange]] = {
    "wiki": WikiVersion,
    "post": Post,
    "ticket": TicketChange,
}


class Source(Record):
    id: str = about("The hash of this version. Give it to read_source.")
    kind: str = about("wiki, file, code, ticket or post.")
    name: str
    title: str
    pack: str | None
    url: str

    @classmethod
    def of(cls, url: str, document: Row, **more: object) -> Self:
        facts = {name: document[name] for name in ("kind", "name", "title")}
        facts |= {"id": document["version"], "pack": document["pack"] or None}
        return cls.model_validate(facts | {"url": url + document["path"], **more})


@dataclass(frozen=True)
class Text:
    version: str
    kind: str
    name: str
    text: str
    form: Form


def read(actor: Actor, typed: str, path: str = "") -> Text:
    """Any version, also one that the index no longer holds. `path` chooses among files with the same content."""
    prefix, found = lookup.hash_in(typed) or "none", []
    for kind, model in _MODELS.items():
        rows = model.objects.filter(lookup.beginning("artifact__hash", prefix), artifact__project=actor.project)
        for row in rows.select_related("artifact")[:2] if actor.can(CAPABILITIES[kind]) else ():
            if isinstance(row, WikiVersion) or Topic.of(row).id not in actor.hidden_threads:
                form = markup.form_of_mimetype(row.mimetype)
                found.append(Text(row.artifact.hash, kind, getattr(row, "name", ""), indexer.text_of(row), form))
    found = found or (_files(actor, prefix, path) if actor.can("o") else [])
    if len(found) != 1:
        cause = "More than one source has" if found else "No source that you may read has"
        raise NotFound(f'{cause} the id "{typed.strip()[:80]}". Give an id from `search`.')
    actor.note_read(CAPABILITIES[found[0].kind])
    return found[0]


def _files(actor: Actor, prefix: str, path: str) -> list[Text]:
    sql = """SELECT b.uuid, coalesce(max(f.name) FILTER (WHERE f.name = ?), min(f.name))
             FROM blob b CROSS JOIN mlink m ON m.fid = b.rid CROSS JOIN filename f USING (fnid)
             WHERE b.uuid >= ? AND b.uuid < ? AND m.mid NOT IN (SELECT rid FROM private)
               AND (SELECT uuid FROM blob WHERE rid = m.mid) NOT IN (SELECT value FROM json_each(?))
             GROUP BY b.uuid LIMIT 2"""
    with actor.project.open() as repository:
        names = dict(repository.query(sql, path, prefix, prefix + "g", json.dumps(list(actor.hidden_checkins))))
        shown = {each.hash: names[each.hash] for each in repository.blobs(names) if not (each.held or each.shunned)}
        return [
            Text(
                version,
                file_index.kind_of(name),
                name,
                file_index.text_of(name, repository.read(version)),
                markup.form_of_file(name),
            )
            for version, name in shown.items()
        ]


def hidden_files(actor: Actor) -> list[str]:
    """The versions that hidden check-ins have brought. The main branch's files may be a task's solution.

    Old content is among them, since a solution may be to rename a file or to revert it.
    """
    if not actor.hidden_checkins:
        return []
    sql = """SELECT DISTINCT b.uuid FROM mlink m JOIN blob b ON b.rid = m.fid
             WHERE m.mid IN (SELECT rid FROM blob WHERE uuid IN (SELECT value FROM json_each(?)))"""
    with actor.project.open() as repository:
        return [name for (name,) in repository.query(sql, json.dumps(list(actor.hidden_checkins)))]


def indexed(actor: Actor, source: Text) -> Source | None:
    """Nothing, if another version is searched by now."""
    with indexer.SECTION.current(actor.project) as db:
        row = documents.at_version(db, source.version, source.name)
    return Source.of(actor.project.url, row) if row else None


def see_also(actor: Actor, source: Text) -> list[Source]:
    """A page links to pages, and a file to files, so they need no further right."""
    links, found = texts.see_also(source.text, source.name) if source.kind in ("wiki", "file") else [], {}
    if links:
        with indexer.SECTION.current(actor.project) as db:
            own = documents.at_version(db, source.version, source.name)
            for names in links:
                spellings = [*names, *(each.removesuffix(".md") for each in names)]
                rows = (documents.named(db, each, source.kind, own["pack"] if own else "") for each in spellings)
                if row := next(filter(None, rows), None):
                    found[row["version"]] = Source.of(actor.project.url, row)
    left_out = {source.version, *(hidden_files(actor) if found else ())}
    return [each for version, each in found.items() if version not in left_out]
