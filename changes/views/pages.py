"""The Changes tab, a change's page, and the form that proposes one."""

from collections import defaultdict
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.urls import reverse

from changes import comments, progress, services, targets, unreviewed
from changes import status as statuses
from changes.comments import Placed
from changes.models import Change, Review
from changes.status import Status
from core.accounts.people import Actor
from core.mirror.conversation import Entry
from core.mirror.lookup import by_prefix
from core.mirror.models import Checkin
from core.web import diffs
from core.web.pages import live, project_page, show, wants_part, whole_number
from ocxlib.diffs import places
from ocxlib.errors import NotFound, OcxError, status_of
from ocxlib.fossil import checkins
from ocxlib.protocol import message_finder
from ocxlib.protocol.strict_json import storable
from releases import schemas
from releases import services as release_services
from releases.addresses import Address
from releases.models import App, Release
from runs.models import Run

_STATES = ("open", "merged", "closed")
_PAGE, _UNREVIEWED, _CHECKINS, _POSTS = 30, 10, 20, 200


@project_page
def changes(request: HttpRequest, actor: Actor) -> HttpResponse:
    actor.require("o")
    state = request.GET["state"] if request.GET.get("state") in _STATES else "open"
    visible = Change.objects.visible_to(actor).select_related("project").order_by("-position")
    page = Paginator(visible.filter(state=state), _PAGE).get_page(request.GET.get("page"))
    context: dict[str, object] = {
        "state": state,
        "counts": [(each, visible.filter(state=each).count()) for each in _STATES],
        "page": page,
        "rows": list(progress.in_list(actor.project, page)),
    }
    if state == "open":
        context["branches"] = Paginator(services.unproposed(actor), _PAGE).get_page(request.GET.get("branches"))
    if state != "closed":
        pushed = list(unreviewed.everywhere(actor.project)[:_UNREVIEWED])
        context |= {"pushed": pushed, "unreviewed": {row.artifact.hash for row in pushed}}
    return live(request, actor, "changes/list.html", "changes/_list.html", context)


@project_page
def new(request: HttpRequest, actor: Actor) -> HttpResponse:
    branch = storable(request.GET.get("branch", ""))
    if change := Change.objects.visible_to(actor).filter(branch=branch, state="open").first():
        return redirect(change)
    return proposal_form(request, actor, {"branch": branch})


def proposal_form(
    request: HttpRequest, actor: Actor, typed: dict[str, str], error: OcxError | None = None
) -> HttpResponse:
    actor.require("o")
    context: dict[str, object] = {"typed": typed, "error": error}
    try:
        with actor.project.open() as repository:
            branch = targets.branch_for(actor.project, repository, typed["branch"])
            base = checkins.common_ancestor(repository, branch.target_tip, branch.tip)
            context |= {"branch": branch, "diff": diffs.between(actor.project, repository, base, branch.tip)}
        tip = Checkin.objects.filter(artifact__project=actor.project, artifact__hash=branch.tip).first()
        context["typed"] = {
            "title": tip.comment.partition("\n")[0][:120] if tip else "",
            "target": branch.target,
        } | typed
    except OcxError:
        if not error:
            raise
    return show(request, actor, "changes/new.html", context, status_of(error) if error else 200)


@project_page
def of_branch(request: HttpRequest, actor: Actor, branch: str) -> HttpResponse:
    try:
        change = services.find(actor, storable(branch))
    except NotFound:
        return proposal_form(request, actor, {"branch": storable(branch)})
    return _page(request, actor, change)


@project_page
def by_id(request: HttpRequest, actor: Actor, id: str) -> HttpResponse:
    return _page(request, actor, find(actor, id))


def find(actor: Actor, id: str) -> Change:
    actor.require("o")
    return by_prefix(Change.objects.visible_to(actor), "hash", id, "change")


def _page(request: HttpRequest, actor: Actor, change: Change) -> HttpResponse:
    status = Status(change)
    # An update never replaces the diff, so what the buttons name must stay the check-in that it shows.
    shown = request.GET.get("shown", "") if wants_part(request) else status.tip
    reviewed = statuses.last_reviewed(change, actor.login)
    names = [each.artifact.hash for each in status.checkins]
    runs = [check.run.pk for check in (*status.checks, *status.merge_checks) if check.run]
    opener = Run.objects.visible_to(actor).filter(pk=Run.key_of(change.project_id, change.run)).first()
    context = {
        "change": change,
        "status": status,
        "progress": progress.of(status),
        "verbs": services.open_to(actor, status),
        "shown": shown,
        "has_moved": shown != status.tip,
        "live_url": f"{reverse('change-by-id', args=[change.project_id, change.hash])}?{urlencode({'shown': shown})}",
        "checkins": status.checkins[::-1][:_CHECKINS],
        "reviewed": reviewed,
        "unseen": names[names.index(reviewed) + 1 :] if reviewed in names else [],
        "needs_go": any(check.needs_go for check in (*status.checks, *status.merge_checks)),
        "visible_runs": set(Run.objects.visible_to(actor).filter(pk__in=runs).values_list("hash", flat=True)),
        "previews": _previews(actor, change) if change.state == "open" else [],
        "opener": opener,
        "conversation": _conversation(status, opener.asked_at if opener else change.opened_at),
        "here": change.get_absolute_url(),
        "fossil_url": actor.project.url + change.topic.path(change.hash),
    }
    if not wants_part(request):
        context |= _diff(status, storable(request.GET.get("since", "")))
    return live(request, actor, "changes/detail.html", "changes/_detail.html", context)


def _diff(status: Status, since: str) -> dict[str, Any]:
    project = status.change.project
    try:
        with project.open() as repository:
            since = since and checkins.resolve(repository, since)
            return {
                "since": since,
                "diff": diffs.between(project, repository, since or status.base, status.tip),
                "has_target_work": since and status.base and not checkins.contains(repository, since, status.base),
            }
    except OcxError as error:
        return {"diff_error": str(error)}


def _previews(actor: Actor, change: Change) -> list[tuple[App, Release | None, str | None]]:
    rows = []
    for app in release_services.visible_apps(actor):
        release = app.branch_previews().get(change.branch)
        is_open = release and release.is_stored and release.opens_to(app, actor) and not settings.PREVIEW_OF
        if release or (actor.sender.role.develops and not app.fault):
            rows.append((app, release, schemas.url_of(Address(app, release)) if is_open else None))
    return rows


def _conversation(status: Status, since: datetime) -> list[tuple[Review | Entry, list[Placed], str]]:
    """The reviews with their comments, among the thread's plain posts. An agent says what it did before it ends."""
    change, threads = status.change, defaultdict(list)
    for thread in comments.threads(status):
        threads[thread.comment.review_id].append(thread)
    rows: list[tuple[Review | Entry, list[Placed], str]] = [
        (each, threads[each.pk], status.lapsed.get(each.hash, "")) for each in status.reviews
    ]
    for entry in change.topic.last_entries(change.project, _POSTS)[0]:
        if entry.at > since and not message_finder.find(entry.text):
            rows.append((entry, [], ""))
    return sorted(rows, key=lambda row: row[0].at)


@project_page
def follow_line(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Where a line of the check-in `old` is in `new`, or null. The browser asks this for its drafts."""
    actor.require("o")
    place = storable(request.GET.get("file", "")), whole_number(request.GET.get("line", ""))
    with actor.project.open() as repository:
        old, new = (checkins.resolve(repository, storable(request.GET.get(name, ""))) for name in ("old", "new"))
        found = places.follow(repository, old, new, [place])[place]
    return JsonResponse(found and {"file": found[0], "line": found[1]}, safe=False)
