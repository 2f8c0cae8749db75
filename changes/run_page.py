"""The Merge button on a run's page."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web.pages import project_page, warning_of_failure
from ocxlib.errors import OcxError
from ocxlib.protocol.strict_json import storable
from runs import services as run_services

from . import services
from .models import QUEUED


@project_page
@require_POST
def merge(request: HttpRequest, actor: Actor, run: str) -> HttpResponse:
    found = run_services.find(actor, run)
    actor.require_developer("merge")
    branch, checkin, onto = (storable(request.POST.get(name, "")) for name in ("branch", "checkout", "onto"))
    with warning_of_failure(request):
        if not (branch and checkin and onto):
            raise OcxError("The form does not say what was shown, so nothing was merged. Press Merge again.")
        asked = services.merge(actor, branch, checkin, onto)
        is_queued = asked.state == QUEUED
        messages.success(
            request, "It is in the merge queue." if is_queued else f"Merged as check-in {asked.result[:10]}."
        )
    return redirect(found)
