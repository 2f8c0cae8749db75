"""Hand an `accept` or a `rollback` of OCX itself to the supervisor, and answer it once that is done.

The version that answers is not the one that asked, so all that passes between them is the order in `versions/`.
"""

import time

from core.mirror import sync
from core.mirror.models import Project
from nodes.models import NodeStatus
from ocxlib import paths, versions
from ocxlib.protocol.constants import Kind
from ocxlib.protocol.planner import Refusal
from ocxlib.protocol.release_messages import Served
from ocxlib.versions import Order, Version
from releases import posts
from releases.models import App, Release, Request

_KEPT = 3
_ANSWER_SECONDS = 30


def lock() -> paths.Lock:
    """The terminal may take a rollback on while the web server does."""
    return paths.Lock(paths.inside("locks") / "upgrade")


def order_of(request: Request) -> Order | None:
    order = versions.load().order
    return order if order and order.request == request.hash else None


def submit(request: Request, app: App, release: Release) -> None:
    """The caller holds the lock."""
    state, target = versions.load(), Version(release=release.hash, archive=release.archive)
    if state.order and state.order.is_under_way:
        raise Refusal("Another switch is under way. Ask again once it is over.")
    if earlier := Request.objects.filter(hash=state.order.request, answer="").first() if state.order else None:
        conclude(earlier)
    if target.archive:
        versions.install(app.project_id, target)
    named = {"request": request.hash, "project": app.project_id, "app": app.name}
    state.order = Order(**named, source=state.in_use, target=target, back=request.kind == Kind.ROLLBACK)
    state.save()


def conclude(request: Request) -> None:
    """The caller holds the lock."""
    state = versions.load()
    if not state.order or state.order.is_under_way:
        return
    if state.order.fault:
        posts.decline(request, note_of(state.order))
    else:
        posts.answer(request, Served(request=request.hash, app=request.app, release=state.order.target.release))
    sync.catch_up(request.project)
    state.order.step = "answered"
    state.save()


def note_of(order: Order) -> str:
    return f"OCX did not work on {order.target}, and has returned to {order.source}. {order.fault}"


def await_end(order: Order) -> Order:
    """Reads no database, which may by now be another version's."""
    deadline = time.monotonic() + _ANSWER_SECONDS
    while order.step != "answered" and time.monotonic() < deadline:
        time.sleep(0.1)
        now = versions.load().order
        if not now or now.request != order.request or not paths.is_locked("up.lock"):
            break
        order, deadline = now, time.monotonic() + _ANSWER_SECONDS if now.is_under_way else deadline
    return order


def prune(apps: list[App], projects: list[Project]) -> None:
    """Leaves installed what runs anywhere, what waits, and where a rollback would go."""
    state = versions.load()
    needed = {state.in_use.archive, *NodeStatus.objects.values_list("archive", flat=True)}
    needed |= {state.order.source.archive, state.order.target.archive} if state.order else set()
    for app in apps:
        served = app.releases.filter(hash__in=list(app.servings.values_list("release", flat=True)[:_KEPT]))
        needed |= {release.archive for release in (*served, *app.releases[:1])}
    for project in projects:
        project.require_whole()
    versions.prune(needed)
