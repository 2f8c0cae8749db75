"""The page on which a person decides what the memory holds, and who gets it."""

import json
from sqlite3 import Row
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web.pages import project_page, show, warning_of_failure, whole_number

from . import copies, item_index, queries, services
from .access import HAS_RIGHTS, Reader
from .item_index import WAITING
from .storage import Action

_PAGE = 30
_COUNTED = 999
_TABS = {
    "waiting": WAITING,
    "knowledge": "status = 'knowledge'",
    "runs": "status = 'unconfirmed' AND series != ''",
    "retired": "status = 'retired'",
}
_SCOPING = (Action.PROMOTE, Action.WIDEN)
_DONE = {
    Action.PROMOTE: "It is knowledge now.",
    Action.DISMISS: "It is retired, and no longer served.",
    Action.WIDEN: "Its scope is wider now.",
    Action.ALLOW: "Hosted models may have it.",
    Action.WITHHOLD: "It is kept from hosted models again.",
}


@project_page
def review(request: HttpRequest, actor: Actor) -> HttpResponse:
    services.check_reviewer(actor)
    if item_id := request.GET.get("destroy"):
        return _ask_to_destroy(request, actor, item_id)
    tab, query, typed = (request.GET.get(name, "") for name in ("tab", "q", "offset"))
    tab, offset = tab if tab in _TABS else "waiting", whole_number(typed)
    with queries.opened(Reader.of(actor)) as memory:
        rows = memory.rows(f"{_TABS[tab]} AND {HAS_RIGHTS}", query, _PAGE + 1, offset)
        entries = []
        for row, item in zip(rows, memory.items(rows[:_PAGE], whole=True), strict=False):
            source = json.loads(row["source"])
            entry = {"item": item, "row": dict(row), "levels": item_index.wider_levels(row)}
            entry["promotions"] = _promotions(row)
            entry["version"] = memory.current_sources.version(source["kind"], source["name"]) if item.stale else ""
            corrected = memory.rows(f"id = :id AND {HAS_RIGHTS}", limit=1, id=row["corrects"])
            entries.append(entry | {"corrected": corrected[0]["text"] if corrected else ""})
        found = {name: memory.count(f"{each} AND {HAS_RIGHTS}", query, _COUNTED + 1) for name, each in _TABS.items()}
        counts = {name: f"{_COUNTED}+" if count > _COUNTED else count for name, count in found.items()}
        context = {"entries": entries, "counts": counts, "all_allowed": item_index.is_on(memory.db, "allowed")}
    older = offset + _PAGE if len(rows) > _PAGE else None
    return show(request, actor, "knowledge/memory.html", context | {"tab": tab, "words": query, "older": older})


def _ask_to_destroy(request: HttpRequest, actor: Actor, id: str) -> HttpResponse:
    with queries.opened(Reader.of(actor)) as memory:
        row = memory.one(id, HAS_RIGHTS)
        found = copies.find(memory, row)
        item, *others = memory.items([row, *found.items], whole=True)
    return show(request, actor, "knowledge/destroy.html", {"item": item, "others": others, "copies": found})


def _destroy(request: HttpRequest, actor: Actor) -> copies.Copies:
    shown = request.POST["shown"].split() if "shown" in request.POST else None
    found, is_wiped = services.destroy(actor, request.POST.get("item", ""), shown, request.POST.getlist("copy"))
    others = f", with {len(found.items):,} cop{pluralize(found.items, 'y,ies')} in the memory" * bool(found.items)
    messages.success(request, f"It is destroyed{others}.")
    if not is_wiped:
        messages.warning(request, "It is not yet wiped from the index, which is busy. Its next use will wipe it.")
    return found


def _reach(actor: Actor, id: str) -> str:
    with queries.opened(Reader.of(actor)) as memory:
        row, are_all_allowed = memory.one(id, HAS_RIGHTS), item_index.is_on(memory.db, "allowed")
    withheld = row["corrects"] and row["visibility"] == "internal" and not (row["allowed"] or are_all_allowed)
    hosted = " Hosted models get neither it nor what it corrects, until you allow it." * bool(withheld)
    return f" It is found in {_named(row, row['level'])}.{hosted}"


def _named(row: Row, level: str) -> str:
    name = queries.short(json.loads(row["context"]).get(level, ""))
    return "the whole project" if level == "project" else f"the {level} {name} only"


def _promotions(row: Row) -> list[tuple[str, str]]:
    """The scopes that it can be promoted for, the usual one first. What was learnt for a client stays with them."""
    levels = [row["level"], *item_index.wider_levels(row)]
    usual = "client" if "client" in levels else "project"
    return [(level, _named(row, level)) for level in dict.fromkeys([usual, *reversed(levels)])]


@project_page
@require_POST
def decide(request: HttpRequest, actor: Actor) -> HttpResponse:
    verb, _, to = request.POST.get("act", "").partition(" ")
    with warning_of_failure(request):
        if "all" in request.POST:
            services.allow_all(actor, request.POST["all"] == "allow")
        elif verb == Action.DESTROY:
            if (found := _destroy(request, actor)).in_fossil:
                return show(request, actor, "knowledge/destroy.html", {"copies": found})
        else:
            item = request.POST.get("item", "")
            services.decide(actor, item, verb, to[:64], request.POST.get("level", "") * (verb == Action.PROMOTE))
            messages.success(request, _DONE[Action(verb)] + (_reach(actor, item) if verb in _SCOPING else ""))
    back = {name: request.GET[name] for name in ("tab", "q") if request.GET.get(name)}
    return redirect(f"{reverse('memory', args=[actor.project.name])}?{urlencode(back)}".rstrip("?"))
