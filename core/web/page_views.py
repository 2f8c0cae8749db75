"""The dashboard's pages on which an admin writes or removes a configuring page."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.text import capfirst

from core.accounts.people import Actor
from core.mirror.pages import ActivePage
from ocxlib.errors import NotAllowed, OcxError, status_of
from ocxlib.protocol.constants import Kind, plain_name

from .page_forms import PageForm
from .pages import show


def bound(request: HttpRequest, kind: type[PageForm], model: type[ActivePage], admin: Actor, name: str) -> PageForm:
    """The form of one of the admin's pages, or with no name that of a new one."""
    admin.require_admin(f"write a {model._meta.verbose_name}")
    if name and not model._default_manager.filter(project=admin.project, name=plain_name(name)).exists():
        raise Http404
    return kind(admin.project, plain_name(name), request.POST if request.method == "POST" else None)


def show_form(request: HttpRequest, actor: Actor, form: PageForm, template: str, **context: Any) -> HttpResponse:
    """`template` extends page_form.html."""
    context |= {"form": form, "name": form.initial["name"] if form.version else ""}
    return show(request, actor, template, context, 400 if form.errors else 200)


def remove(request: HttpRequest, actor: Actor, form: PageForm, back: str, admin: Actor | None = None) -> HttpResponse:
    """Asks first. `back` is the address of the list that has the page. `admin` is for another project's page."""
    name, error, status = form.initial["name"], "", 200
    what = f"the gate of {name}" if form.schema.kind == Kind.BRANCH else f"the {form.schema.kind} {name}"
    if request.method == "POST":
        try:
            form.remove(admin or actor)
        except NotAllowed:
            raise
        except OcxError as failure:
            error, status = str(failure), status_of(failure)
        else:
            messages.success(request, f"{capfirst(what)} is removed. Its earlier versions are still in Fossil.")
            return redirect(back)
    return show(request, actor, "page_remove.html", {"form": form, "what": what, "error": error, "back": back}, status)
