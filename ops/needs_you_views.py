"""The whole of Needs you, of which the overview shows the start."""

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web.pages import live, project_page
from runs.models import Run

from . import needs_you

_PAGE = 50


@project_page
def page(request: HttpRequest, actor: Actor) -> HttpResponse:
    waiting, dismissed = needs_you.items(actor)
    view = "dismissed" if "dismissed" in request.GET else "waiting"
    rows = Paginator(dismissed if view == "dismissed" else waiting, _PAGE).get_page(request.GET.get("page"))
    Run.load_messages(item.run for item in rows if item.run)
    context = {"rows": rows, "view": view, "waiting": len(waiting), "dismissed": len(dismissed)}
    return live(request, actor, "ops/needs_you.html", "ops/_needs_you.html", context)


@project_page
@require_POST
def dismiss(request: HttpRequest, actor: Actor) -> HttpResponse:
    view, whole = request.POST.get("view"), reverse("needs-you", args=[actor.project.name])
    (needs_you.restore if view == "dismissed" else needs_you.dismiss)(actor, request.POST.getlist("key"))
    return redirect(whole + "?dismissed" * (view == "dismissed")) if view else redirect("project", actor.project.name)
