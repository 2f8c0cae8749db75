"""Split a question into queries, search each, and choose the pages."""

import re
from contextlib import suppress
from itertools import chain, zip_longest

from nodes.guest.clients import TEXT, Json, Refused, record, tool

from .model_client import ModelClient
from .sources import CHARACTERS, Source, without_filler

FEWEST, MOST = 4, 12
_QUERIES = 4
_PAGE_CHARACTERS = 1500
_RELEVANT = 0.34
"""The share of a query's words that a passage must hold."""
_TEXTS = "wiki,file,code,ticket,post"
_RECORDS = 3
_ID = re.compile(r"(?<![0-9A-Za-z])(?=[a-f]*[0-9])[0-9a-f]{8,64}(?![0-9A-Za-z])")
_RECORD_WORDS = re.compile(r"(?i)\b(?:the|which|what|any|that|last) (?:\S+ )?(run|change)s?\b")
_SPLITTER = "Split the question into search queries: one for each separate thing that it asks about. Answer in JSON."
_EXAMPLES: tuple[tuple[str, Json], ...] = (
    ("How do I reset my password?", {"queries": ["reset password"]}),
    ("Which port does it use, and who signs a release?", {"queries": ["port used", "who signs a release"]}),
    ("Why was the cache removed?", {"queries": ["why cache removed"]}),
)


def pages_for(model: ModelClient) -> int:
    return max(FEWEST, min(MOST, model.room // _PAGE_CHARACTERS))


def split(model: ModelClient, question: str, known: str = "") -> list[str]:
    """With `known`, the queries are for what that leaves open."""
    if not model.is_configured:
        return list(filter(None, map(without_filler, re.split(r"(?<=\?)\s+|[\uff1f؟]", question)))) or [question]
    said = f"{question}\n\nAsk only about what this draft leaves open:\n{known}" if known else question
    schema = record(queries={"type": "array", "items": TEXT, "minItems": 1, "maxItems": _QUERIES})
    found = model.choose(model.request("Splitter", _SPLITTER, said, schema, _EXAMPLES)).get("queries")
    queries = (
        [each.strip() for each in found if isinstance(each, str) and each.strip()] if isinstance(found, list) else []
    )
    return list(dict.fromkeys(queries))[:_QUERIES] or [question]


def search(queries: list[str], notes: list[str]) -> list[Json]:
    """The queries take turns, as the packs do within each. What was not searched is added to `notes`."""
    found = [_search(query) for query in queries]
    notes += {each["note"] for each in found if each.get("note")} - set(notes)
    return [hit for hit in interleave([each["results"] for each in found]) if _is_relevant(hit)]


def _search(query: str) -> Json:
    """People also put quotation marks around what they only half remember."""
    found = tool("search", query=query, limit=MOST, spread=True, matched=_RELEVANT, kind=_TEXTS)
    loose = re.sub('["“”„«»「」『』]', " ", query)
    return found if loose == query or any(map(_is_relevant, found["results"])) else _search(loose)


def _is_relevant(hit: Json) -> bool:
    """One word in common is chance, unless the query has no other."""
    return (hit["words"] > 1 or hit["matched"] == 1) and not _is_mention(hit)


def records(question: str, own_pattern: str) -> list[Source]:
    """The runs, changes and the like that it names by id, or that it asks for as in "which change renames it?"."""
    found = [each for id in _ID.findall(question)[:_RECORDS] for each in tool("search", query=id, limit=1)["records"]]
    for kind in dict.fromkeys(each.lower() for each in _RECORD_WORDS.findall(question)):
        query = re.sub(rf"(?i)\b{kind}s?\b", "", without_filler(question))
        listed = tool("search", query=query, kind=kind, matched=0.6, limit=MOST)["records"]
        found += [each for each in listed if not each["title"].startswith(f"{own_pattern}: ")][:_RECORDS]
    return [
        Source("record", f"The {each['kind']} {id[:10]}", f"{each['title']}\n\n{each['text']}".strip(), id)
        for id, each in {each["id"]: each for each in found}.items()
    ]


def _is_mention(found: Json) -> bool:
    """That is a question, and no answer. A long one's excerpt may not show it."""
    return found["kind"] in ("ticket", "post") and found["text"].lstrip().startswith("@")


def interleave(lists: list[list[Json]]) -> list[Json]:
    return list({each["id"]: each for each in chain(*zip_longest(*lists)) if each}.values())


def read(hits: list[Json], most: int) -> list[Source]:
    """The best hits, and for up to a third of the sources, the pages that those name under See Also."""
    pages = {hit["id"]: page for hit in hits[:most] if (page := _page(hit)) and not _is_mention(page)}
    kept = list(pages)[: most - most // 3]
    linked = [each for each in interleave([pages[id]["see_also"] for id in kept]) if each["id"] not in kept]
    named = {each["id"]: each for each in (*hits, *linked)}
    chosen = [*kept, *(each["id"] for each in linked[: most // 3]), *pages, *(each["id"] for each in linked)]
    sources = []
    for id in list(dict.fromkeys(chosen))[:most]:
        if page := pages.get(id) or _page(named[id]):
            hit, is_cut = named[id], bool(page["more"])
            facts = hit["kind"], hit["title"] or "No title", page["text"], id, hit["pack"] or ""
            sources.append(Source(*facts, is_cut=is_cut, found_at=hit.get("offset", 0)))
    return sources


def _page(hit: Json) -> Json | None:
    with suppress(Refused):  # it was shunned meanwhile
        return tool("read_source", id=hit["id"], characters=CHARACTERS)
    return None
