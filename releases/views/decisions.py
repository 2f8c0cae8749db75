"""Stage, Accept, Reject and Roll back, and the pages on which the last three ask first."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.accounts.people import Actor
from core.web.pages import project_page, show, warning_of_failure
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol.constants import Kind
from releases import restoring, review, runtime, services
from releases.models import App, Release, Request

_QUICK_ANSWER_SECONDS = 2


@project_page
@require_POST
def stage(request: HttpRequest, actor: Actor, app: str) -> HttpResponse:
    found = services.find_app(actor, app)
    with warning_of_failure(request):
        return redirect(services.stage(actor, found, request.POST.get("checkout", "")))
    return redirect(found)


@project_page
@require_POST
def accept(request: HttpRequest, actor: Actor, app: str) -> HttpResponse:
    found, release = _named(request, actor, app)
    replaces = request.POST.get("replaces") or None
    warnings = review.warnings(found, release)
    with warning_of_failure(request):
        with suppress(services.UnconfirmedBranch):
            if not warnings or request.POST.get("warned"):
                asked = services.accept(actor, found, release, replaces, request.POST.get("branch"))
                return _follow(request, actor, release, asked)
        context = {"app": found, "release": release, "replaces": found.release_named(replaces or "")}
        reasons = {"warnings": warnings, "other_branch": services.is_from_another_branch(found, release)}
        return show(request, actor, "releases/accept.html", context | reasons)
    return redirect(found)


@project_page
def reject(request: HttpRequest, actor: Actor, app: str) -> HttpResponse:
    found, release = _named(request, actor, app)
    context = {"app": found, "release": release}
    return _ask_first(
        request, actor, "releases/reject.html", context, lambda why: services.reject(actor, found, release, why)
    )


@project_page
def rollback(request: HttpRequest, actor: Actor, app: str) -> HttpResponse:
    found, release = _named(request, actor, app)
    replaces = request.POST.get("replaces") or None
    restore, snapshots = (request.POST or request.GET).get("restore", ""), restoring.offered(found, release)
    snapshots += [each for each in runtime.snapshots(found) if each.name == restore and each not in snapshots]
    context: dict[str, Any] = {"app": found, "release": release, "replaces": found.current, "restore": restore}
    context |= {"snapshots": snapshots, "consequences": restoring.consequences()}
    context["migrates"] = release != found.current and restoring.lacks_migration(found, release)

    def verb(reason: str) -> Request:
        return services.rollback(actor, found, release, replaces, reason, restore)

    return _ask_first(request, actor, "releases/rollback.html", context, verb)


def _named(request: HttpRequest, actor: Actor, app: str) -> tuple[App, Release]:
    found = services.find_app(actor, app)
    services.check_accepts(actor, found)
    return found, services.find_release(found, (request.POST or request.GET).get("release", ""))


def _ask_first(
    request: HttpRequest, actor: Actor, template: str, context: dict[str, Any], verb: Callable[[str], Request]
) -> HttpResponse:
    """Shows the form, and shows it again with the typed reason if nothing could be written."""
    if request.method != "POST":
        return show(request, actor, template, context)
    reason = request.POST.get("reason", "").replace("\r\n", "\n")
    try:
        return _follow(request, actor, context["release"], verb(reason))
    except NotAllowed:
        raise
    except OcxError as error:
        return show(request, actor, template, context | {"reason": reason, "error": str(error)}, status=400)


def _follow(request: HttpRequest, actor: Actor, release: Release, asked: Request) -> HttpResponse:
    if release.kind.is_hosted or asked.kind == Kind.REJECT:  # any other switch may stop this very process
        asked = services.await_answer(asked, _QUICK_ANSWER_SECONDS)
    if asked.answer in (Kind.SERVED, Kind.REJECTED):
        what = f"{asked.app} now serves" if asked.answer == Kind.SERVED else f"This release of {asked.app} is rejected:"
        data = " Its data is restored." * bool(asked.fields.get("restore"))
        messages.success(request, f"{what} {release.name_for(actor)}.{data}")
    return redirect(asked)
