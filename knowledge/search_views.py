"""The page of results, and the page on which one of them opens."""

from functools import partial
from urllib.parse import unquote, urlencode, urlsplit

from django.http import HttpRequest, HttpResponse

from core.accounts.people import Actor
from core.web.pages import project_page, show, whole_number

from . import answers, search_engine, source_html, sources, texts
from .query import Query
from .ranking import MOST
from .search_engine import KINDS

_RESULTS = 20
_LONGEST_MARKED = 500
"""A longer query is not passed on to a result's page, whose address it would swell."""


@project_page
def search(request: HttpRequest, actor: Actor) -> HttpResponse:
    query, pack, kind, page = (request.GET.get(name, "").strip() for name in ("q", "pack", "kind", "page"))
    kinds, number = search_engine.kinds_named([kind]), max(whole_number(page), 1)
    offset = (number - 1) * _RESULTS
    results = search_engine.search(actor, query, _RESULTS, offset, kinds=kinds, pack=pack)
    marked = query * (len(query) <= _LONGEST_MARKED)
    counts = {each: results.counts.get(each, 0) for each in KINDS if each in results.counts or each in kinds}
    context = {
        "query": query,
        "pack": pack,
        "kind": min(kinds, default=""),
        "tabs": [
            ("", "All", _count(*counts.values())),
            *((each, KINDS[each], _count(counts[each])) for each in counts),
        ],
        "total": _count(*(count for each, count in counts.items() if each in kinds or not kinds)),
        "records": results.records,
        "results": [
            (each, search_engine.passage_path(actor, each, marked), source_html.with_marks(each.excerpt))
            for each in results.found
        ],
        "number": number,
        "pages": -(-results.listed // _RESULTS),
        "patterns": answers.patterns_for(actor),
        "partly_searched": results.partly_searched if query else [],
    }
    return show(request, actor, "knowledge/search.html", context)


def _count(*counts: int) -> str:
    return f"{sum(min(each, MOST) for each in counts):,}" + "+" * any(each > MOST for each in counts)


@project_page
def source(request: HttpRequest, actor: Actor, version: str) -> HttpResponse:
    found = sources.read(actor, version, request.GET.get("path", "").replace("\0", ""))
    query, line = Query.parse(request.GET.get("q", "")), whole_number(request.GET.get("line", ""))
    context = {
        "source": found,
        "current": sources.indexed(actor, found),
        "shown": source_html.show(found.text, found.form, query, line, partial(_address, actor, found)),
    }
    return show(request, actor, "knowledge/source.html", context)


def _address(actor: Actor, source: sources.Text, target: str) -> str:
    """Fossil reads a link as leading into the project, and a file's as leading to the file beside it."""
    try:
        url = urlsplit(target)
    except ValueError:
        return ""
    if url.scheme or url.netloc or not url.path:
        return target
    if source.kind == "file" and not url.path.startswith("/"):
        return f"{actor.project.url}/file?{urlencode({'name': texts.beside(source.name, unquote(url.path))})}"
    return f"{actor.project.url}/{target.lstrip('/')}"
