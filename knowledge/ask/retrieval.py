"""Split a question into queries, search each, and choose the pages."""

import re
from contextlib import suppress
from itertools import chain, zip_longest

from nodes.guest.clients import TEXT, Json, Refused, record, tool

from .model_client import ModelClient
from .sources import CHARACTERS, Source, keywords

FEWEST, MOST = 4, 12
_QUERIES = 4
_PAGE_CHARACTERS = 1500
_RELEVANT = 0.34
"""The share of a query's words that a passage must hold."""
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
        parts = (" ".join(keywords(each)) for each in re.split(r"(?<=\?)\s+", question))
        return list(filter(None, parts)) or [question]
    said = f"{question}\n\nAsk only about what this draft leaves open:\n{known}" if known else question
    schema = record(queries={"type": "array", "items": TEXT, "minItems": 1, "maxItems": _QUERIES})
    found = model.choose(model.request("Splitter", _SPLITTER, said, schema, _EXAMPLES)).get("queries")
    queries = (
        [each.strip() for each in found if isinstance(each, str) and each.strip()] if isinstance(found, list) else []
    )
    return list(dict.fromkeys(queries))[:_QUERIES] or [question]


def search(queries: list[str], notes: list[str]) -> list[Json]:
    """The queries take turns, as the packs do within each. What was not searched is added to `notes`."""
    found = [tool("search", query=query, limit=MOST, spread=True, matched=_RELEVANT) for query in queries]
    notes += {each["note"] for each in found if each.get("note")} - set(notes)
    return [hit for hit in interleave([each["results"] for each in found]) if not _is_mention(hit)]


def _is_mention(found: Json) -> bool:
    """That is a question, and no answer. A long one's excerpt may not show it."""
    return found["kind"] not in ("wiki", "file") and found["text"].lstrip().startswith("@")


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
            title = named[id]["title"] or "No title"
            sources.append(
                Source(page["kind"], title, page["text"], id, named[id]["pack"] or "", is_cut=bool(page["more"]))
            )
    return sources


def _page(hit: Json) -> Json | None:
    with suppress(Refused):  # it was shunned meanwhile
        return tool("read_source", id=hit["id"], characters=CHARACTERS)
    return None
