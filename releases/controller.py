"""The web process's thread that answers requests about releases. The app host keeps them running without it."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import partial

from django.db import DatabaseError, close_old_connections, connection, transaction

from core.mirror import sync
from core.mirror.models import Outgoing, Project
from core.mirror.reader import Arrival
from ocxlib import disks, events, paths, site
from ocxlib.errors import Busy, Corrupt, DiskFull, OcxError
from ocxlib.fossil import ext
from ocxlib.protocol.constants import Kind
from ocxlib.protocol.message_finder import Message
from ocxlib.protocol.planner import Refusal
from ocxlib.protocol.release_messages import ASKING
from ocxlib.retries import attempt

from . import alerts, desired_state, hot_queries, posts, rejecting, retention, rollout, staging
from .host import state
from .kinds import KINDS
from .models import Request

_POLL_SECONDS, _RESTING_SECONDS = 0.25, 10
_MAINTAIN_SECONDS = 2
_CLEAN_SECONDS = 600

log = logging.getLogger(__name__)
_woken = threading.Event()
_jobs: dict[Hashable, threading.Thread] = {}


def wake(arrival: Arrival) -> None:
    """For a request, or a build's end. Another process hears of it through Redis."""
    found = arrival.found
    if isinstance(found, Message) and (found.kind in ASKING or "archive" in found.fields):
        transaction.on_commit(_woken.set)
        transaction.on_commit(partial(events.publish, events.RELEASES))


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
    except (Busy, Corrupt, DatabaseError):
        raise
    except (Refusal, OcxError) as error:
        posts.decline(request, str(error))
    except Exception as error:
        if disks.is_cause_of(error):
            raise DiskFull from error  # it is taken up again
        log.exception("Cannot answer request %s", request.hash)
        posts.decline(request, f"An error in OCX broke it off ({type(error).__name__}). See the server's output.")
    if Outgoing.objects.filter(project=request.project).exists():
        sync.catch_up(request.project)


def _maintain_apps() -> bool:
    """Returns whether something is left to do."""
    projects = Project.all_ready()
    stale = [project for project in projects if state.stale_mark(project.name).exists()]
    for project in stale:  # it may have to wait for Fossil
        _in_background(("refresh", project.name), partial(desired_state.refresh, project))
    ready = {project.name for project in projects}
    names = [name + end for project, name in hot_queries.ext_apps() if project in ready for end in ("", "-next")]
    is_incomplete = len(projects) < len(site.load().projects)
    ext.install(names, keep_others=is_incomplete)
    return bool(stale) or is_incomplete


def _clean() -> None:
    for project in Project.all_ready():
        retention.clean(project)
    for kind in KINDS.values():
        kind.clean_up()


def _take_over() -> ExitStack:
    """Waits for the lock, and returns it. The operator's settings may have changed every address meanwhile."""
    with ExitStack() as held:
        held.enter_context(paths.Lock(paths.inside("locks") / "controller"))
        for project in site.load().projects:
            desired_state.mark_stale(project.name)
        return held.pop_all()


def _run() -> None:
    maintain_at = clean_at = 0.0
    while not (lock := attempt(_take_over)):  # on a full disk this thread must wait, and not end
        time.sleep(_POLL_SECONDS)
    with lock:
        for job in (_watch_apps, _listen):
            threading.Thread(target=job, daemon=True).start()
        while True:
            was_woken = _woken.is_set()
            _woken.clear()
            is_at_rest = attempt(_take_requests) is False and not _jobs
            if (now := time.monotonic()) > maintain_at or (is_at_rest and was_woken):
                maintain_at = now + _MAINTAIN_SECONDS
                is_at_rest &= attempt(_maintain_apps) is False
            else:
                is_at_rest = False  # the last round before a rest maintains
            if now > clean_at:
                clean_at = now + _CLEAN_SECONDS
                _in_background("clean", _clean)
            _woken.wait(_RESTING_SECONDS if is_at_rest else _POLL_SECONDS)


def _listen() -> None:
    for topics in events.listen():
        if topics & {events.RELEASES, events.EVERYTHING}:
            _woken.set()


def _watch_apps() -> None:
    """In a lasting thread: it may wait for the app host, and a new thread would open the database each time."""
    while True:
        is_at_rest = attempt(alerts.check) is False
        close_old_connections()
        time.sleep(_RESTING_SECONDS if is_at_rest else _MAINTAIN_SECONDS)


def _take_requests() -> bool:
    """Returns whether any has no answer yet."""
    if not hot_queries.any_unanswered():
        return False
    for queue, request in due_requests().items():
        _in_background(queue, partial(answer, request))
    return True


def _in_background(name: Hashable, step: Callable[[], None]) -> None:
    def job() -> None:
        attempt(step)
        connection.close()
        del _jobs[name]

    if name not in _jobs:
        _jobs[name] = threading.Thread(target=job, daemon=True)
        _jobs[name].start()
