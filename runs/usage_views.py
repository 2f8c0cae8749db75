"""A project's page of measured tokens, on which an admin sets its cap."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web.page_forms import PageForm
from core.web.pages import project_page, show, warning_of_failure
from ocxlib.errors import OcxError
from ocxlib.protocol.pages import Cap

from . import usage
from .models import Run


class CapForm(PageForm):
    schema = Cap
    sections = {"": {"tokens": "The input and output tokens that the project may use in a month. Empty is no cap."}}

    def _unknown_keys(self) -> list[str]:
        return []  # its one setting is being typed anew, and its page has no place for a question


@project_page
def page(request: HttpRequest, actor: Actor) -> HttpResponse:
    actor.require_developer("see the project's usage")
    runs = Run.objects.filter(project=actor.project)
    months = usage.grouped(runs, "month")
    chosen = (row["name"] for row in months if f"{row['name']:%Y-%m}" == request.GET.get("month"))
    month = next(chosen, usage.this_month())
    try:
        cap, problem = usage.cap(actor.project), ""
    except OcxError as error:
        cap, problem = None, str(error)
    context = {
        "cap": cap,
        "problem": problem,
        "used": usage.used(actor.project),
        "form": CapForm(actor.project, usage.CAP_NAME) if actor.can("a") else None,
        "month": month,
        "months": months,
        "patterns": usage.grouped(usage.of_month(runs, month), "pattern"),
        "partly_measured": usage.partly_measured(runs, month),
        "people": usage.grouped(usage.of_month(runs, month), "principal"),
    }
    return show(request, actor, "runs/usage.html", context)


@project_page
@require_POST
def set_cap(request: HttpRequest, actor: Actor) -> HttpResponse:
    actor.require_admin("set the monthly cap")
    form = CapForm(actor.project, usage.CAP_NAME, request.POST)
    with warning_of_failure(request):
        if not form.is_valid():
            raise OcxError("The cap must be a whole number of tokens, of up to 15 digits. Leave it empty for none.")
        form.save(actor)
        messages.success(request, "The cap is saved.")
    return redirect("usage", actor.project.name)
