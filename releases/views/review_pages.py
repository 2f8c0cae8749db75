"""The list of apps, the review page, and an app's history and logs."""

import io
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from core.accounts.people import Actor
from core.mirror.lookup import by_prefix
from core.web.middleware import allow
from core.web.pages import live, project_page, show, wants_part, whole_number
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol.constants import Kind
from releases import history, private_auth, restoring, review, runtime, schemas, services, states
from releases.addresses import Address, holds_its_domain
from releases.models import App, Release
from releases.states import State
from runs import log_html
from runs.log_views import log_context
from runs.models import Run

_PENDING, _BRANCHES, _RECENT, _PAGE = 10, 20, 10, 50


@project_page
def apps(request: HttpRequest, actor: Actor) -> HttpResponse:
    visible = services.visible_apps(actor)
    waiting, problems, rows = review.waiting(visible), runtime.problems(actor.project), []
    for app in visible:
        address = _shown(Address(app)) if (current := app.current) else None
        rows.append((app, current, address, problems.get(app.name), *waiting.get(app.name, (None, ""))))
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
    current, newest = found.current, list(found.branch_previews().values())
    now = states.of([found], newest)
    offered = _offered(found, newest, now)
    shown = by_prefix(found.releases, "hash", release, f"release of {found.name}") if release else offered
    replaces = current
    if wants_part(request):
        # What Accept names must never change under a person who is looking at a preview.
        seen = {each.hash: each for each in found.releases.filter(hash__in=request.GET.dict().values())}
        shown, replaces = seen.get(request.GET.get("shown", "")), seen.get(request.GET.get("replaces", ""))
        has_preview = shown and shown not in (replaces, current)
        if not has_preview and (replaces != current or (not release and offered)):
            return HttpResponseClientRefresh()
    candidate = shown if shown != replaces else None
    pinned = {"shown": shown.hash if shown else "", "replaces": replaces.hash if replaces else ""}
    newer = next((each for each in newest if each.branch == candidate.branch), None) if candidate else None
    newer = newer or offered
    tips = [each for each in newest if each.is_stored]
    context = _decision(actor, found, current, candidate) | {
        "branches": [(each, now[each.hash], _branch_url(actor, found, each)) for each in tips[:_BRANCHES]],
        "more_branches": len(tips[_BRANCHES:]),
        "replaces": replaces,
        "outdated": replaces != current,
        "newer": newer if newer and newer != shown and now[newer.hash] not in states.DECIDED else None,
        "live_url": f"{request.path}?{urlencode(pinned)}",
    }
    if wants_part(request):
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


def _branch_url(actor: Actor, app: App, release: Release) -> str | None:
    is_open = release.opens_to(app, actor) and not settings.PREVIEW_OF
    return schemas.url_of(Address(app, release, branch=True)) if is_open else None


def _offered(app: App, newest: list[Release], now: dict[str, State]) -> Release | None:
    """What the app's own page shows. One that failed a check is shown too, since a person wants to know why."""
    main = app.main_branch
    latest = next((each for each in newest if app.releases_from(each.branch, main)), None)
    return latest if latest and now[latest.hash] not in states.DECIDED else None


def _decision(actor: Actor, app: App, current: Release | None, candidate: Release | None) -> dict[str, Any]:
    last = app.requests.filter(denied=False, position__gt=app.since).first()
    waiting = app.requests.filter(answer="")
    pending = [*waiting[:_PENDING], *([last] if last and last.answer == Kind.DECLINED else [])]
    running = review.readiness(app, current, preview=False) if current and app.kind.is_hosted else None
    context = _history(actor, app, _RECENT) | {
        "current": current,
        "previous": app.previous,
        "candidate": candidate,
        "may_stage": actor.sender.role.develops and not app.fault,
        "running": running,
        "maintains": app.is_maintained_by(actor),
        "problem": running and running.status.problem,
        "snapshots": [(each, restoring.release_for(app, each)) for each in runtime.snapshots(app)],
        "pending": [(each, each.subject(app)) for each in pending],
        "more_pending": waiting[_PENDING:].count(),
    }
    if candidate:
        rejection = candidate.rejection
        context |= {
            "state": states.of([app], [candidate])[candidate.hash],
            "ready": review.readiness(app, candidate, preview=True),
            "maintains_preview": app.is_maintained_by(actor) and candidate.opens_to(app, actor),
            "other_branch": services.is_from_another_branch(app, candidate),
            "rejecting": rejection and app.requests.filter(hash=rejection.request).first(),
            "page_changed": candidate.spec(app, preview=True).settings.fixed() != app.rules.fixed(),
        }
    return context


def _history(actor: Actor, app: App, size: int, before: int = 0) -> dict[str, Any]:
    entries, has_more = history.page(app, size, before)
    rights = {"may_accept": app.accepts(actor.sender), "no_switch": app.kind.objection(app)}
    return {"app": app, "history": entries, "earlier": has_more and entries[-1].position, **rights}


@project_page
def history_page(request: HttpRequest, actor: Actor, app: str) -> HttpResponse:
    before = whole_number(request.GET.get("before", ""))
    return show(request, actor, "releases/history.html", _history(actor, services.find_app(actor, app), _PAGE, before))


@project_page
def request_page(request: HttpRequest, actor: Actor, app: str, name: str) -> HttpResponse:
    found = services.find_app(actor, app)
    asked = by_prefix(found.requests, "hash", name, "request")
    if asked.answer not in ("", Kind.DECLINED):
        to = found.releases.filter(request=asked.hash).first() or found
        return HttpResponseClientRedirect(to.get_absolute_url()) if wants_part(request) else redirect(to)
    build = asked.build
    if wants_part(request) and build and "log" not in request.GET:
        return HttpResponseClientRefresh()
    runs = Run.objects.visible_to(actor).filter(cause=asked.hash).order_by("position")
    context = {"app": found, "asked": asked, "runs": runs, "live_url": request.path + "?log" * bool(build)}
    if build and not wants_part(request) and build.shows_output_to(actor):
        context |= log_context(build)
    context |= {key: found.release_named(asked.fields.get(key) or "") for key in ("release", "replaces")}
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
        text, has_earlier = runtime.log(found, shown, preview=preview)
        part = log_html.read(io.BytesIO(text), 0, log_html.Style())
        logs.append((title, part, runtime.status(found, shown, preview=preview).error, has_earlier))
    return live(
        request, actor, "releases/log.html", "releases/_log.html", {"app": found, "release": shown, "logs": logs}
    )


@project_page
def enter(request: HttpRequest, actor: Actor, app: str) -> HttpResponse:
    found, to = App.named(actor.project.name, app), request.GET.get("to", "")
    if to not in ("", "domain"):
        found = services.find_app(actor, app)
    address = found and Address.named(found, to)
    if not address or not private_auth.admits(address, actor):
        raise NotAllowed(f"{actor.login} may not see this. Ask an admin of {actor.project.name}.")
    path = request.GET.get("path", "/")
    return redirect(private_auth.ticket_url(address, request, path) if address.needs_sign_in else address.origin)


@project_page
@require_POST
def retry(request: HttpRequest, actor: Actor, app: str, release: str) -> HttpResponse:
    """Has a preview that failed its health check tried again."""
    found = services.find_app(actor, app)
    shown = services.find_release(found, release)
    _require_maintainer(actor, found)
    runtime.recheck(found, shown)
    return redirect(shown)


def _require_maintainer(actor: Actor, app: App) -> None:
    if not app.is_maintained_by(actor):
        raise NotAllowed("An app's log and health are for developers and for those who may accept it. Ask an admin.")
