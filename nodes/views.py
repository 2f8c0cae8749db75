from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.accounts import people
from core.accounts.people import Actor
from core.mirror.models import Project
from core.web import page_views
from core.web.pages import live, project_page, show, warning_of_failure
from ocxlib.errors import OcxError

from . import installer, registry
from .forms import LOCAL_TOKEN, NodeForm, advice
from .models import Node


@project_page
def nodes(request: HttpRequest, actor: Actor) -> HttpResponse:
    return live(request, actor, "nodes/list.html", "nodes/_list.html", {})


def _operator(actor: Actor) -> Actor:
    """Nodes serve every project, and their pages are the home project's."""
    at_home = people.actor(Project.attached()[0], actor.login)
    at_home.require_admin("manage nodes")
    return at_home


@project_page
def edit(request: HttpRequest, actor: Actor, name: str = "") -> HttpResponse:
    operator = _operator(actor)
    form = page_views.bound(request, NodeForm, Node, operator, name)
    if not (saved := form.submit(operator)):
        return page_views.show_form(request, actor, form, "nodes/form.html", local=registry.LOCAL)
    if not name and saved != registry.LOCAL:
        return _with_new_token(request, actor, saved)
    messages.success(request, f"The settings of {saved} are saved in Fossil, and are active.")
    return redirect("nodes", actor.project.name)


def _with_new_token(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    context = {"name": name, "advice": advice(), "lines": installer.lines(registry.grant_access(name))}
    return show(request, actor, "nodes/token.html", context)


@project_page
@require_POST
def replace_token(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    _operator(actor)
    if (node := registry.named(name)).name == registry.LOCAL:
        raise OcxError(LOCAL_TOKEN)
    return _with_new_token(request, actor, node.name)


@project_page
@require_POST
def set_paused(request: HttpRequest, actor: Actor, name: str, paused: bool) -> HttpResponse:
    operator, node = _operator(actor), registry.named(name)
    with warning_of_failure(request):
        registry.set_paused(node, operator.login, paused)
        done = "paused. It finishes its runs, and takes no new one" if paused else "resumed"
        messages.success(request, f"{node.name} is {done}.")
    return redirect("nodes", actor.project.name)


@project_page
def remove(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    operator = _operator(actor)
    form = page_views.bound(request, NodeForm, Node, operator, name)
    registry.check_removable(form.initial["name"])
    return page_views.remove(request, actor, form, reverse("nodes", args=[actor.project.name]), operator)
