"""The secrets that admins type for patterns, and the test of an agent's set-up."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import pluralize
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web.pages import project_page, show, warning_of_failure
from patterns.models import Pattern

from . import sealed_secrets


@project_page
def secrets(request: HttpRequest, actor: Actor) -> HttpResponse:
    return show(request, actor, "nodes/secrets.html", {"rows": sealed_secrets.listed(actor)})


def _pattern(request: HttpRequest, actor: Actor) -> Pattern:
    return get_object_or_404(Pattern, project=actor.project, name=request.POST.get("pattern", ""))


@sensitive_post_parameters("value")
@project_page
@require_POST
def set_secret(request: HttpRequest, actor: Actor) -> HttpResponse:
    pattern, name, nodes = _pattern(request, actor), request.POST.get("name", ""), request.POST.getlist("nodes")
    with warning_of_failure(request):
        sealed_secrets.seal(actor, pattern, name, request.POST.get("value", ""), nodes)
        messages.success(request, f"{name} is sealed to {', '.join(nodes)}.")
    return redirect(pattern)


@project_page
@require_POST
def remove_secret(request: HttpRequest, actor: Actor) -> HttpResponse:
    pattern, name, node = (request.POST.get(key, "") for key in ("pattern", "name", "node"))
    removed = sealed_secrets.remove(actor, pattern, name, node)
    messages.success(request, f"{removed} sealed value{pluralize(removed, ' is,s are')} removed.")
    return redirect(_pattern(request, actor)) if node else redirect("pattern-secrets", actor.project.name)


@project_page
@require_POST
def test_pattern(request: HttpRequest, actor: Actor) -> HttpResponse:
    pattern = _pattern(request, actor)
    with warning_of_failure(request):
        return redirect(sealed_secrets.test(actor, pattern, request.POST.get("node", "")))
    return redirect(pattern)
