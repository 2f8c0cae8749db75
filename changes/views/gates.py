"""The branches' gates, and the forms that write them."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from changes.forms import BranchForm
from changes.models import BranchRule
from core.accounts.people import Actor
from core.web import page_views
from core.web.pages import project_page, show
from ocxlib.fossil import checkins
from ocxlib.protocol import pages


def _ungated_main_branch(actor: Actor) -> str:
    with actor.project.open() as repository:
        name = checkins.main_branch(repository)
    return "" if BranchRule.of(actor.project, name) else name


@project_page
def gates(request: HttpRequest, actor: Actor) -> HttpResponse:
    actor.require("o")
    actor.require("j")
    rows = [
        (rule, [] if rule.fault else BranchForm.warnings(actor.project, rule.name, pages.Branch.read(rule.settings)))
        for rule in BranchRule.objects.filter(project=actor.project)
    ]
    return show(request, actor, "changes/gates.html", {"rows": rows, "ungated": _ungated_main_branch(actor)})


@project_page
def edit(request: HttpRequest, actor: Actor, name: str = "") -> HttpResponse:
    form = page_views.bound(request, BranchForm, BranchRule, actor, name)
    if saved := form.submit(actor):
        messages.success(request, f"The gate of {saved} is saved in Fossil, and holds for open changes too.")
        return redirect("change-gates", actor.project.name)
    form.initial["name"] = form.initial["name"] or _ungated_main_branch(actor)
    return page_views.show_form(request, actor, form, "changes/gate_form.html")


@project_page
def remove(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    form = page_views.bound(request, BranchForm, BranchRule, actor, name)
    return page_views.remove(request, actor, form, reverse("change-gates", args=[actor.project.name]))
