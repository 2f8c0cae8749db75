"""The pages and buttons that get a project's runs going."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web.pages import project_page, show, warning_of_failure
from ocxlib.errors import OcxError
from runs import services as runs

from . import blocked_hosts, first_pipeline


@project_page
def set_up(request: HttpRequest, actor: Actor) -> HttpResponse:
    actor.require_admin("set up a pipeline")
    if request.method == "POST":
        with warning_of_failure(request):
            return redirect(first_pipeline.accept(actor, request.POST.get("digest", "")))
        return redirect("pipeline-set-up", actor.project.name)
    context: dict[str, object] = {"path": first_pipeline.PATH}
    try:
        context["offer"] = first_pipeline.offer(actor.project)
    except OcxError as error:
        context["why_none"] = error
    return show(request, actor, "pipelines/set_up.html", context)


@project_page
@require_POST
def allow_host(request: HttpRequest, actor: Actor, run: str) -> HttpResponse:
    found, host = runs.find(actor, run), request.POST.get("host", "")
    with warning_of_failure(request):
        blocked_hosts.allow(actor, found, host, request.POST.get("confirmed", ""))
        messages.success(request, f"The pattern {found.pattern} now allows {host}.")
    return redirect(runs.find(actor, found.cause) if found.job and "from_pipeline" in request.POST else found)
