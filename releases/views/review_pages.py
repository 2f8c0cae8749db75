"""The list of apps, the review page, and what can be done there."""

import io
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from core.accounts.people import Actor
from core.mirror.lookup import by_prefix
from core.web.middleware import allow
from core.web.pages import is_poll, live, project_page, warning_of_failure
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol.constants import Kind
from releases import private_auth, retention, review, services
from releases.addresses import Address, holds_its_domain
from releases.host.pool import pool
from releases.models import App, Release, Request
from runs import log_html
from runs.models import Run
from runs.views import log_context

_QUICK_ANSWER_SECONDS = 2
_PENDING = 10


@project_page
def apps(request: HttpRequest, actor: Actor) -> HttpResponse:
    rows = [
        (app, current := app.current, _shown(Address(app)) if current else None) for app in services.visible_apps(actor)
    ]
    return live(request, actor, "releases/list.html", "releases/_list.html", {"rows": rows})


def _shown(address: Address) -> dict[str, str]:
    if settings.PREVIEW_OF:
        return {"fault": "A preview of OCX serves no apps."}
    try:
        url = address.origin + "/"
    except OcxError as error:
        return {"fault": str(error)}
    return {"url": url, "frame": private_auth.sign_in_path(address) if address.needs_sign_in else url}


@project_page
def app(request: HttpRequest, actor: Actor, app: str, release: str = "") -> HttpResponse:
    found = services.find_app(actor, app)
    current, latest = found.current, found.releases.first()
    shown = by_prefix(found.releases, "hash", release, f"release of {found.name}") if release else latest
    replaces = current
    if is_poll(request):
        # What Accept names must never change under a person who is looking at a preview.
        seen = {each.hash: each for each in found.releases.filter(hash__in=request.GET.dict().values())}
        shown, replaces = seen.get(request.GET.get("shown", "")), seen.get(request.GET.get("replaces", ""))
        if shown == replaces and (replaces != current or (not release and shown != latest)):
            return HttpResponseClientRefresh()
    candidate = shown if shown != replaces else None
    pinned = {"shown": shown.hash if shown else "", "replaces": replaces.hash if replaces else ""}
    context = _decision(actor, found, current, candidate) | {
        "replaces": replaces,
        "outdated": replaces != current,
        "newer": latest if shown != latest and latest != current else None,
        "poll_url": f"{request.path}?{urlencode(pinned)}",
    }
    if is_poll(request):
        return live(request, actor, "", "releases/_review.html", context)
    frames = [_shown(Address(found)) if current else {}, _shown(Address(found, candidate)) if candidate else {}]
    if candidate and not candidate.opens_to(found, actor):
        frames[1] = {"fault": "This preview shows every project, so it is for the home project's admins."}
    context |= {"served": frames[0], "preview": frames[1], "readable": actor.can("o")}
    context["domain"] = _shown(Address(found, own_domain=True)) if current and holds_its_domain(found) else None
    if candidate and actor.can("o"):
        context |= review.changes(current, candidate)
    response = live(request, actor, "releases/review.html", "releases/_review.html", context)
    return allow(response, {"frame-src": " ".join(["'self'", *(each["url"] for each in frames if "url" in each)])})


def _decision(actor: Actor, app: App, current: Release | None, candidate: Release | None) -> dict[str, Any]:
    history = review.history(app)
    others = list(app.releases.exclude(hash__in=app.servings.values("release"))[: retention.PREVIEWS])
    releases = [each for each in (current, candidate, *others, *(row.release for row in history)) if each]
    last = app.requests.filter(denied=False).first()
    waiting = app.requests.filter(answer="")
    return {
        "app": app,
        "current": current,
        "candidate": candidate,
        "no_switch": app.kind.objection(app),
        "may_stage": actor.sender.role.develops and not app.fault,
        "may_accept": app.accepts(actor.sender),
        "ready": review.readiness(app, candidate, preview=True) if candidate else None,
        "running": review.readiness(app, current, preview=False) if current else None,
        "pending": [*waiting[:_PENDING], *([last] if last and last.answer == Kind.DECLINED else [])],
        "more_pending": waiting[_PENDING:].count(),
        "history": history,
        "more_history": app.servings.count() - sum(bool(row.serving.hash) for row in history),
        "inherited": candidate and app.inherited(candidate),
        "withdrawn": candidate and app.servings.filter(release=candidate.hash).exists(),
        "page_changed": candidate and candidate.spec(app, preview=True).settings.fixed() != app.rules.fixed(),
        "others": [each for each in others if each != candidate and each.is_stored],
        "comments": review.comments(app, releases) if actor.can("o") else {},
    }


@project_page
def request_page(request: HttpRequest, actor: Actor, app: str, name: str) -> HttpResponse:
    found = services.find_app(actor, app)
    asked = by_prefix(found.requests, "hash", name, "request")
    if asked.answer in (Kind.STAGED, Kind.SERVED):
        to = found.releases.filter(request=asked.hash).first() or found
        return HttpResponseClientRedirect(to.get_absolute_url()) if is_poll(request) else redirect(to)
    build = asked.build
    if is_poll(request) and build and "log" not in request.GET:
        return HttpResponseClientRefresh()
    runs = Run.objects.visible_to(actor).filter(cause=asked.hash).order_by("position")
    context = {"app": found, "asked": asked, "runs": runs, "poll_url": request.path + "?log" * bool(build)}
    if build and not is_poll(request) and build.shows_output_to(actor):
        context |= log_context(build)
    context["trial"] = found.kind.trial_output(asked, found, actor)
    return live(request, actor, "releases/request.html", "releases/_request.html", context, over=bool(asked.answer))


@project_page
def log(request: HttpRequest, actor: Actor, app: str, release: str) -> HttpResponse:
    found = services.find_app(actor, app)
    shown = services.find_release(found, release)
    _require_maintainer(actor, found)
    if not shown.opens_to(found, actor):
        raise NotAllowed("This preview can read every project, so its log is for the home project's admins.")
    logs = []
    for title, preview in [("Served", False)] * shown.kind.is_hosted + [("Preview", True)]:
        journal = pool.journals.get(shown.spec(found, preview=preview))
        part = log_html.read(io.BytesIO(journal.read() if journal else b""), 0, log_html.Style())
        logs.append((title, part, journal and journal.error))
    return live(
        request, actor, "releases/log.html", "releases/_log.html", {"app": found, "release": shown, "logs": logs}
    )


@project_page
def enter(request: HttpRequest, actor: Actor, app: str) -> HttpResponse:
    found, to = App.named(actor.project.name, app), request.GET.get("to", "")
    preview = services.find_release(services.find_app(actor, app), to) if to not in ("", "domain") else None
    address = found and Address(found, preview, own_domain=to == "domain" and holds_its_domain(found))
    if not address or not private_auth.admits(address, actor):
        raise NotAllowed(f"{actor.login} may not see this. Ask an admin of {actor.project.name}.")
    path = request.GET.get("path", "/")
    return redirect(private_auth.ticket_url(address, request, path) if address.needs_sign_in else address.origin)


@project_page
@require_POST
def stage(request: HttpRequest, actor: Actor, app: str) -> HttpResponse:
    found = services.find_app(actor, app)
    return _asked(request, found, lambda: services.stage(actor, found, request.POST.get("checkout", "")), seconds=0)


@project_page
@require_POST
def switch(request: HttpRequest, actor: Actor, app: str, verb: Callable[..., Request]) -> HttpResponse:
    found, replaces = services.find_app(actor, app), request.POST.get("replaces") or None
    release = services.find_release(found, request.POST.get("release", ""))
    seconds = _QUICK_ANSWER_SECONDS if found.kind.is_hosted else 0  # the switch may stop this very process
    return _asked(request, found, lambda: verb(actor, found, release, replaces), seconds)


@project_page
@require_POST
def retry(request: HttpRequest, actor: Actor, app: str, release: str) -> HttpResponse:
    """Has a preview that failed its health check tried again."""
    found = services.find_app(actor, app)
    shown = services.find_release(found, release)
    _require_maintainer(actor, found)
    pool.forget(lambda spec: spec == shown.spec(found, preview=True) and bool(pool.journals[spec].error))
    return redirect(shown)


def _require_maintainer(actor: Actor, app: App) -> None:
    if not actor.sender.role.develops and not app.accepts(actor.sender):
        raise NotAllowed("An app's log and health are for developers and for those who may accept it. Ask an admin.")


def _asked(request: HttpRequest, app: App, verb: Callable[[], Request], seconds: float) -> HttpResponse:
    with warning_of_failure(request):
        asked = services.await_answer(verb(), seconds)
        if asked.answer == Kind.SERVED:
            messages.success(request, f"{app.name} now serves release {asked.fields['release'][:10]}.")
        return redirect(asked)
    return redirect(app)
