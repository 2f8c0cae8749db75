import re
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web.pages import live, project_page, show, wants_part, warning_of_failure
from ocxlib.errors import OcxError, status_of
from ocxlib.protocol.constants import State
from runs import services
from runs.models import Run

from . import answers, packs, sources
from .documents import CAPABILITIES
from .forms import PackForm

_LATEST = 8


@project_page
def catalogue(request: HttpRequest, actor: Actor) -> HttpResponse:
    names = answers.patterns_for(actor)
    context = {
        "packs": [(pack, packs.count_waiting(pack)) for pack in packs.visible_to(actor)],
        "patterns": names,
        "asked": Run.objects.visible_to(actor).filter(pattern__in=names).order_by("-position")[:_LATEST],
    }
    return show(request, actor, "knowledge/catalogue.html", context)


@project_page
def pack(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    found = packs.find(actor, name)
    entries = sorted(packs.entries(found), key=lambda entry: not entry.waiting)
    return show(request, actor, "knowledge/pack.html", {"pack": found, "entries": entries})


@project_page
def define(request: HttpRequest, actor: Actor, name: str = "") -> HttpResponse:
    packs.check_admin(actor)
    form = PackForm(
        actor, packs.find(actor, name) if name else None, request.POST if request.method == "POST" else None
    )
    if form.is_valid():
        try:
            return redirect("pack", actor.project.name, form.save())
        except OcxError as error:
            form.add_error(None, str(error))
    return show(request, actor, "knowledge/define.html", {"form": form, "name": name}, 400 if form.errors else 200)


@project_page
@require_POST
def approve(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    found = packs.find(actor, name)
    with warning_of_failure(request):
        packs.approve(actor, found, request.POST.get("base", ""), request.POST.get("version", ""))
        messages.success(request, "That version is approved.")
    return redirect(found)


@project_page
@require_POST
def ask(request: HttpRequest, actor: Actor) -> HttpResponse:
    question, pattern = request.POST.get("question", ""), request.POST.get("pattern", "")
    after = request.POST.get("after", "")
    try:
        return redirect("answer", actor.project.name, answers.ask(actor, question, pattern, after).hash)
    except OcxError as error:
        context = {"error": error, "query": question, "after": after, "patterns": [pattern or answers.PATTERN]}
        return show(request, actor, "knowledge/ask_again.html", context, status_of(error))


@project_page
def answer(request: HttpRequest, actor: Actor, run: str) -> HttpResponse:
    found = services.find_with_output(actor, run)
    given = answers.of(found)
    context: dict[str, Any] = {
        "run": found,
        "answer": given,
        "sources": [_source(actor, each) for each in given.sources],
    }
    context["may_stop"] = "stop" in services.open_to(actor, found)
    if not wants_part(request):
        context["patterns"] = sorted(answers.patterns_for(actor), key=found.pattern.__ne__)
        context["earlier"], context["later"] = answers.around(actor, found)
    return live(
        request, actor, "knowledge/answer.html", "knowledge/_answer.html", context, over=found.state == State.ENDED
    )


def _source(actor: Actor, source: dict[str, Any]) -> dict[str, Any]:
    """The passage is read from Fossil with the viewer's rights, and is not taken on the program's word."""
    if source["kind"] not in CAPABILITIES:
        return source | {"id": source["id"] if re.fullmatch(r"[0-9a-f]{40,64}", source["id"]) else ""}
    try:
        found = sources.read(actor, source["id"])
    except OcxError:
        return {"title": "A source that you may not read, or that was shunned"}
    line = found.text.count("\n", 0, source["offset"]) + 1
    return source | {"id": found.version, "line": line, "passage": found.text[source["offset"] :][: source["length"]]}
