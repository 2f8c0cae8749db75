from urllib.parse import urlencode

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.mirror import pages
from core.web.pages import project_page, show
from ocxlib.protocol import post_text
from ocxlib.protocol.constants import Kind, plain_name

from . import library as pattern_library
from .models import Pattern

_EXAMPLE = post_text.block(Kind.PATTERN, {"command": ["make", "test"]})


@project_page
def patterns(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = [(pattern, pattern.is_open_to(actor.sender)) for pattern in Pattern.objects.filter(project=actor.project)]
    visible = [(pattern, may_ask) for pattern, may_ask in rows if may_ask or actor.can("j")]
    names = {pattern.name for pattern, _ in rows}
    library = [(name, text.partition("\n")[0], name in names) for name, text in pattern_library.texts().items()]
    context = {
        "library": library if actor.can("a") else [],
        "rows": visible,
        "readable": actor.can("j"),
        "example": _EXAMPLE,
    }
    return show(request, actor, "patterns/list.html", context)


@project_page
def pattern(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    found = Pattern.objects.filter(project=actor.project, name=plain_name(name)).first()
    if not found or not (actor.can("j") or found.is_open_to(actor.sender)):
        raise Http404
    versions = pages.versions(actor.project, found.key)
    active = versions.get(artifact__hash=found.version)
    context = {
        "pattern": found,
        "settings": found.rules.settings,
        "may_ask": found.is_open_to(actor.sender),
        "readable": actor.can("j"),
        "active": active,
        "ignored": versions.filter(artifact__position__gt=active.artifact.position)[:5],
        "wiki_url": f"{actor.project.url}/wiki?{urlencode({'name': active.name})}",
        "request_block": post_text.block(Kind.RUN, {"pattern": found.name}),
    }
    return show(request, actor, "patterns/detail.html", context)


@project_page
@require_POST
def install(request: HttpRequest, actor: Actor) -> HttpResponse:
    name = request.POST.get("name", "")
    pattern_library.install(actor, name)
    return redirect("pattern", actor.project.name, name)
