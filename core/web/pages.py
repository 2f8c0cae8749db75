"""Render a project's page for a person who is signed in."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import wraps
from itertools import count
from typing import IO, Any, cast

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.safestring import mark_safe
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails

from core.accounts import people
from core.accounts.people import Actor
from core.mirror import snapshot, sync
from core.mirror.models import Mirrored, Project, Rebuilding
from ocxlib import events, site
from ocxlib.errors import Busy, NotAllowed, NotFound, OcxError

View = Callable[..., HttpResponseBase]


def wants_part(request: HttpRequest) -> bool:
    """Whether a script or a tab's stream asks, and so wants only a part of the page."""
    return bool(getattr(request, "htmx", False))


def stream_of(request: HttpRequest) -> IO[bytes]:
    """Its body, even if it is chunked, which Django would read as empty."""
    return cast(IO[bytes], request.META["wsgi.input"] if "HTTP_TRANSFER_ENCODING" in request.META else request)


def body_of(request: HttpRequest, most: int) -> bytes:
    """Its first bytes."""
    return stream_of(request).read(most)


def whole_number(typed: str) -> int:
    """Or 0, if it is none that a database could hold."""
    return int(typed) if typed.isdecimal() and len(typed) < 19 else 0


def _unless_rebuilding(view: View) -> View:
    @wraps(view)
    def guarded(request: HttpRequest, actor: Actor, **arguments: Any) -> HttpResponseBase:
        if not (request.path_info == "/" or request.path_info.startswith("/projects/")):
            return view(request, actor, **arguments)  # Settings, People and the like show nothing of the mirror
        is_form, tries = request.method == "POST", count()

        def attempt() -> HttpResponseBase:
            if next(tries):
                actor.project.refresh_from_db()
            with actor.project.whole(writing=is_form):
                return view(request, actor, **arguments)

        try:
            return attempt() if is_form else snapshot.as_fallback(attempt)
        except Rebuilding as error:
            response = show(request, actor, "problem.html", {"title": "Being rebuilt", "text": str(error)}, 503)
            if request.method == "GET":
                response["Refresh"] = 5
            return response

    return guarded


def project_page(view: View) -> View:
    """Gives the view an Actor in place of the project's name. With no name it is the home project."""
    view = _unless_rebuilding(view)

    @wraps(view)
    def with_actor(request: HttpRequest, project: str = "", **arguments: Any) -> HttpResponseBase:
        if not request.user.is_authenticated:
            if wants_part(request):
                shown = cast(HtmxDetails, vars(request)["htmx"]).current_url_abs_path
                return HttpResponseClientRedirect(redirect_to_login(shown or "/")["Location"])
            return redirect_to_login(request.get_full_path() if request.method == "GET" else "/")
        found = Project.named(project)
        actor = people.actor(found, request.user.get_username()) if found else None
        if not actor or not actor.capabilities:
            raise Http404
        actor = replace(actor, clearance=people.IN_PERSON)
        if request.method == "GET" and not wants_part(request):
            with suppress(NotFound, Http404):
                return view(request, actor, **arguments)
            with suppress(Busy):
                sync.catch_up(actor.project)  # an address can be opened before what it names is mirrored
        return view(request, actor, **arguments)

    return with_actor


def show(
    request: HttpRequest, actor: Actor, template: str, context: Mapping[str, object], status: int = 200
) -> HttpResponse:
    shared = {"actor": actor, "project": actor.project, "is_snapshot": snapshot.is_open()}
    return render(request, template, {**shared, **context}, status=status)


def live(
    request: HttpRequest, actor: Actor, page: str, fragment: str, context: Mapping[str, object], over: bool = False
) -> HttpResponse:
    """Serves a page, or to its stream the part that changes, and that only when it has.

    The stream asks whenever the project changes, and at once for a post on the thread of a row in the context. What
    reads anything else calls `events.depends_on`. A page that is `over` opens no stream.
    """
    threads = (each.thread for each in context.values() if isinstance(each, Mirrored) and hasattr(each, "thread"))
    events.depends_on(events.project_topic(actor.project.name), *map(events.thread_topic, threads))
    html = render_to_string(fragment, {"actor": actor, "project": actor.project, **context}, request)
    # A form's CSRF token is masked afresh each time, and is no change.
    version = hashlib.sha256(re.sub(r'(name="csrfmiddlewaretoken") value="\w+"', r"\1", html).encode()).hexdigest()
    shown = {**context, "fragment": mark_safe(html), "version": version[:16]}
    shown["stream"] = "" if over or settings.PREVIEW_OF else events.STREAM_PATH  # a preview's data is a still copy
    if not wants_part(request):
        return show(request, actor, page, shown)
    if request.headers.get("X-Version") == shown["version"]:
        return HttpResponse(status=204)
    response = HttpResponse(html)
    response["X-Version"] = version[:16]
    return response


@contextmanager
def warning_of_failure(request: HttpRequest) -> Iterator[None]:
    """An expected failure ends the block, and is shown on the next page. A missing right gets a page of its own."""
    try:
        yield
    except NotAllowed:
        raise
    except OcxError as error:
        messages.warning(request, str(error))


def public_url() -> str:
    """The dashboard's address, for links that are followed from elsewhere."""
    return settings.PUBLIC_URL or site.load().url
