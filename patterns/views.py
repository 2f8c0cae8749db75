from urllib.parse import urlencode

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.mirror import pages
from core.web import page_views
from core.web.pages import project_page, show
from ocxlib.protocol import planner, post_text
from ocxlib.protocol.constants import Kind, plain_name

from . import library as pattern_library
from .forms import PatternForm
from .models import Pattern


@project_page
def patterns(request: HttpRequest, actor: Actor) -> HttpResponse:
    every = list(Pattern.objects.filter(project=actor.project))
    rows = [(each, _why_not(actor, each)) for each in every if actor.can("j") or each.is_open_to(actor.sender)]
    names = {pattern.name for pattern in every}
    library = [(name, text.partition("\n")[0], name in names) for name, text in pattern_library.texts().items()]
    context = {"library": library if actor.can("a") else [], "rows": rows, "readable": actor.can("j")}
    if every and not any(each.is_open_to(actor.sender) for each in every):
        context["may_run_none"] = True
    return show(request, actor, "patterns/list.html", context)


def _why_not(actor: Actor, pattern: Pattern) -> str:
    """Why they cannot run it, unless it is broken."""
    if not (settings := pattern.rules.settings):
        return ""
    if not (settings.command or settings.pipeline or settings.person):
        return "It only lends its rights to a pipeline's jobs."
    return "" if pattern.is_open_to(actor.sender) else planner.why_not(actor.sender, pattern.rules)


@project_page
def pattern(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    found = Pattern.objects.filter(project=actor.project, name=plain_name(name)).first()
    if not found or not (actor.can("j") or found.is_open_to(actor.sender)):
        raise Http404
    versions = pages.versions(actor.project, found.key)
    active, settings = versions.get(artifact__hash=found.version), found.rules.settings
    context = {
        "pattern": found,
        "settings": settings,
        "why_not": _why_not(actor, found),
        "warnings": PatternForm.warnings(actor.project, found.name, settings) if settings and actor.can("a") else [],
        "readable": actor.can("j"),
        "active": active,
        "ignored": versions.filter(artifact__position__gt=active.artifact.position)[:5],
        "wiki_url": f"{actor.project.url}/wiki?{urlencode({'name': active.name})}",
        "request_block": post_text.block(Kind.RUN, {"pattern": found.name}),
    }
    return show(request, actor, "patterns/detail.html", context)


@project_page
def edit(request: HttpRequest, actor: Actor, name: str = "") -> HttpResponse:
    form = page_views.bound(request, PatternForm, Pattern, actor, name)
    if saved := form.submit(actor):
        messages.success(request, "Saved in Fossil. Runs that have not started yet get these settings.")
        return redirect("pattern", actor.project.name, saved)
    return page_views.show_form(request, actor, form, "patterns/form.html")


@project_page
def remove(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    form = page_views.bound(request, PatternForm, Pattern, actor, name)
    return page_views.remove(request, actor, form, reverse("patterns", args=[actor.project.name]))


@project_page
@require_POST
def install(request: HttpRequest, actor: Actor) -> HttpResponse:
    name = request.POST.get("name", "")
    pattern_library.install(actor, name)
    return redirect("pattern", actor.project.name, name)
