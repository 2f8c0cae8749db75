"""The web process's thread that answers requests about releases. The app host keeps them running without it."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from functools import partial

from django.db import DatabaseError, close_old_connections, connection, transaction

from core.mirror import sync
from core.mirror.models import Outgoing, Project
from core.mirror.reader import Arrival
from ocxlib import paths, site
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import ext
from ocxlib.protocol.constants import Kind
from ocxlib.protocol.message_finder import Message
from ocxlib.protocol.planner import Refusal
from ocxlib.protocol.release_messages import ASKING
from ocxlib.retries import attempt

from . import alerts, desired_state, posts, rejecting, retention, rollout, staging
from .host import state
from .kinds import KINDS
from .models import App, Request

_POLL_SECONDS = 0.25
_MAINTAIN_SECONDS = 2
_CLEAN_SECONDS = 600

log = logging.getLogger(__name__)
_woken = threading.Event()
_jobs: dict[Hashable, threading.Thread] = {}


def wake(arrival: Arrival) -> None:
    """Spares a request, or a build's end, that is written in this process the wait for the next poll."""
    found = arrival.found
    if isinstance(found, Message) and (found.kind in ASKING or "archive" in found.fields):
        transaction.on_commit(_woken.set)


def start() -> None:
    threading.Thread(target=_run, daemon=True).start()


def due_requests() -> dict[Hashable, Request]:
    """The first of each queue. An app's switches go strictly in order, and its stages one at a time."""
    attached = Project.all_ready()
    queues: dict[Hashable, Request] = {}
    for request in (
        Request.objects.filter(answer="", project__in=attached).select_related("project").order_by("position")
    ):
        queue = (request.project_id, request.app, request.kind == Kind.STAGE, bool(request.refusal))
        if request.kind != Kind.STAGE or request.refusal or staging.is_due(request):
            queues.setdefault(queue, request)
    return queues


def answer(request: Request) -> None:
    if not posts.is_open(request):
        return
    try:
        # A switch that has begun comes first: it may have replaced the mirror, where its request now looks posted.
        if kind := next((kind for kind in KINDS.values() if kind.is_switching(request)), None):
            kind.switch(request)
        elif request.refusal:
            raise Refusal(request.refusal)
        elif request.kind == Kind.STAGE:
            staging.advance(request)
        elif request.kind == Kind.REJECT:
            rejecting.answer(request, rollout.app_of(request))
        else:
            rollout.app_of(request).kind.switch(request)
    except (Busy, DatabaseError):
        raise
    except (Refusal, OcxError) as error:
        posts.decline(request, str(error))
    except Exception as error:
        log.exception("Cannot answer request %s", request.hash)
        posts.decline(request, f"An error in OCX broke it off ({type(error).__name__}). See the server's output.")
    if Outgoing.objects.filter(project=request.project).exists():
        sync.catch_up(request.project)


def _maintain_apps() -> None:
    for project in Project.all_ready():
        if state.stale_mark(project.name).exists():  # it may have to wait for Fossil
            _in_background(("refresh", project.name), partial(desired_state.refresh, project))
    names = [app.name + end for app in App.all_ready() if app.rules.ext for end in ("", "-next")]
    ext.install(names, keep_others=len(Project.all_ready()) < len(site.load().projects))


def _clean() -> None:
    for project in Project.all_ready():
        retention.clean(project)
    for kind in KINDS.values():
        kind.clean_up()


def _run() -> None:
    maintain_at = clean_at = 0.0
    with paths.Lock(paths.inside("locks") / "controller"):
        for project in site.load().projects:  # the operator's settings may have changed every address
            desired_state.mark_stale(project.name)
        threading.Thread(target=_watch_apps, daemon=True).start()
        while True:
            _woken.clear()
            attempt(_take_requests)
            if (now := time.monotonic()) > maintain_at:
                maintain_at = now + _MAINTAIN_SECONDS
                attempt(_maintain_apps)
            if now > clean_at:
                clean_at = now + _CLEAN_SECONDS
                _in_background("clean", _clean)
            _woken.wait(_POLL_SECONDS)


def _watch_apps() -> None:
    """In a lasting thread: it may wait for the app host, and a new thread would open the database each time."""
    while True:
        attempt(alerts.check)
        close_old_connections()
        time.sleep(_MAINTAIN_SECONDS)


def _take_requests() -> None:
    if Request.objects.filter(answer="").exists():
        for queue, request in due_requests().items():
            _in_background(queue, partial(answer, request))


def _in_background(name: Hashable, step: Callable[[], None]) -> None:
    def job() -> None:
        attempt(step)
        connection.close()
        del _jobs[name]

    if name not in _jobs:
        _jobs[name] = threading.Thread(target=job, daemon=True)
        _jobs[name].start()
