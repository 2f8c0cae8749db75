"""The node API. It is private: a node runs the same version as its server."""

import json
import shutil
from collections.abc import Callable
from typing import TypeVar

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils import timezone
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from pydantic import ValidationError

from ocxweb import archives, folders, site
from ocxweb.accounts import tokens
from ocxweb.errors import Busy, NotAllowed, OcxError, status_of
from ocxweb.fossil.cards import name_of
from ocxweb.mirror import attaching
from ocxweb.mirror.models import Project
from ocxweb.protocol import output, planning
from ocxweb.protocol.messages import KeptFile
from ocxweb.protocol.pages import Node
from ocxweb.protocol.words import NODE_PREFIX, Outcome
from ocxweb.tools.once import call_once
from runs import briefing, credentials, leases, logs, pushing

from . import registry
from .models import Presence
from .worker import wire

Body = TypeVar("Body", bound=wire.Wire)
Handler = Callable[[str, Body], wire.Wire | None]

_LARGEST_BODY = 128 << 20
_NAMED_FILES = 50
urlpatterns: list[URLPattern] = []


def _add_route(name: str, handle: Callable[[str, HttpRequest], wire.Wire | None]) -> None:
    @csrf_exempt
    @require_POST
    def view(request: HttpRequest) -> HttpResponse:
        node = Presence.objects.filter(digest=tokens.presented(request)).values_list("name", flat=True).first()
        if not node:
            return _plain("The server does not know this token. Make one with `ocx node add NAME`.", 401)
        try:
            answer = handle(node, request)
        except ValidationError as error:
            return _plain(f"The request is not valid: {error.errors()[0]['msg']}.", 400)
        except OcxError as error:
            return _plain(str(error), {leases.Gone: 410, archives.NoRoom: 413}.get(type(error), 503))
        return HttpResponse(answer.model_dump_json() if answer else "null", content_type="application/json")

    urlpatterns.append(path(name, view, name=f"node-api-{name}"))


def _route(shape: type[Body]) -> Callable[[Handler[Body]], Handler[Body]]:
    def register(handler: Handler[Body]) -> Handler[Body]:
        def handle(node: str, request: HttpRequest) -> wire.Wire | None:
            return handler(node, shape.model_validate_json(request.read(_LARGEST_BODY)))

        _add_route(handler.__name__, handle)
        return handler

    return register


def _plain(text: str, status: int) -> HttpResponse:
    return HttpResponse(text, status=status, content_type="text/plain; charset=utf-8")


def _page(node: str) -> Node:
    return next((page.parsed for page in registry.pages_at_home() if page.name == node), Node(paused=True))


def _claim(node: str, hold: wire.Hold) -> leases.Claim:
    return leases.Claim(node, hold.project, hold.run, hold.claim)


def _source(node: str, project: str) -> wire.Source:
    login = NODE_PREFIX + node
    with Project(name=project).open() as repository:
        code = repository.project_code
    return wire.Source(
        code=code, url=site.load().fossil_url(project), login=login, password=attaching.own_password(login)
    )


@_route(wire.Wire)
def hello(node: str, body: wire.Wire) -> wire.Welcome:
    sources = [_source(node, project.name) for project in site.load().projects if project.path.exists()]
    return wire.Welcome(name=node, slots=_page(node).slots, broker=folders.redis_url(), sources=sources)


@_route(wire.Beat)
def beat(node: str, body: wire.Beat) -> wire.Orders:
    Presence.objects.filter(name=node).update(seen=timezone.now(), problem=body.problem, enforced_by=body.enforced_by)
    leases.renew(node, [_claim(node, hold) for hold in body.holds])
    page = _page(node)
    waiting = not page.paused and leases.first_offered(lambda plan: planning.offers(node, page, plan))
    return wire.Orders(slots=page.slots, work_waits=bool(waiting), beat_seconds=min(2, settings.LEASE_SECONDS / 4))


@_route(wire.Wire)
def claim(node: str, body: wire.Wire) -> wire.Assignment | None:
    page = _page(node)
    lease = None if page.paused else leases.claim(node, page.slots, lambda plan: planning.offers(node, page, plan))
    if not lease:
        return None
    run, checkin = lease.run, lease.started.get("checkin")
    stdin, turn = briefing.first(run, checkin)
    ignore = ""
    if run.planned.has_credential:
        with run.project.open() as repository:
            ignore = repository.setting("ignore-glob")
    return wire.Assignment(
        hold=wire.Hold(project=run.project_id, run=run.hash, claim=lease.claim),
        plan=run.planned,
        checkin=checkin,
        source=_source(node, run.project_id) if checkin else None,
        stdin=stdin,
        turn=turn,
        ignore=ignore,
        title=run.prompt.strip().partition("\n")[0][:200],
        hidden=list(map(str, site.private_paths())),
    )


@_route(wire.Hold)
def start(node: str, body: wire.Hold) -> wire.Progress:
    return wire.Progress(stop=leases.start(_claim(node, body)).stop)


@_route(wire.Output)
def log(node: str, body: wire.Output) -> wire.Progress:
    run = leases.held(_claim(node, body.hold))
    posts, turn = ("", 0) if body.after is None else briefing.later(run, body.after)
    return wire.Progress(stop=run.stop, offset=logs.append(run, body.offset, body.data), posts=posts, turn=turn)


@_route(wire.ToolCall)
def tool(node: str, body: wire.ToolCall) -> wire.ToolAnswer:
    run = leases.held(_claim(node, body.hold))
    try:
        caller, key = credentials.RunCaller(run), f"{run.key}/{body.key}"
        result = (
            call_once(credentials.tool(body.name), caller, json.loads(body.arguments), key)
            if body.name
            else {"tools": credentials.descriptions()}
        )
    except OcxError as error:
        return wire.ToolAnswer(status=status_of(error), body=str(error))
    return wire.ToolAnswer(status=200, body=json.dumps(result))


@_route(wire.Push)
def push(node: str, body: wire.Push) -> wire.Pushed:
    return _push(node, body)


def _push(node: str, body: wire.Push) -> wire.Pushed:
    changed = {path: (each.content, each.mode) for path, each in body.files.items()}
    try:
        pushed = pushing.push(
            leases.held(_claim(node, body.hold)), body.comment, changed, set(body.removed), body.left_out
        )
    except NotAllowed as error:
        raise leases.Gone(str(error)) from error
    made, left_out = pushed.checkin, {path[-200:]: why for path, why in sorted(pushed.left_out.items())[:_NAMED_FILES]}
    return wire.Pushed(
        checkin=made.artifact.hash if made else None, branch=made.branch if made else None, left_out=left_out
    )


def _archive(node: str, request: HttpRequest) -> None:
    """The body is the archive itself, which may be too large for memory."""
    run = leases.held(_claim(node, wire.Hold.model_validate(request.GET.dict())))
    if not run.planned.archive or int(request.META.get("CONTENT_LENGTH") or 0) > archives.LARGEST:
        raise archives.NoRoom("The server takes no archive of this size for this run.")
    archives.store(run.project_id, lambda file: shutil.copyfileobj(request, file, 1 << 20))


_add_route("archive", _archive)


@_route(wire.Result)
def finish(node: str, body: wire.Result) -> None:
    wrapped = {name: output.wrap(content) for name, content in body.files.items()}
    files = [KeptFile(name=name, hash=name_of(wrapped[name]), size=len(body.files[name])) for name in wrapped]
    ended = body.ended.model_copy(update={"run": body.hold.run, "log": None, "files": files or None})
    if body.push:
        try:
            ended = ended.model_copy(update={"left_out": _push(node, body.push).left_out or None})
        except (Busy, leases.Gone):
            raise
        except OcxError as error:  # sending it again would not help
            ended = ended.model_copy(
                update={"outcome": Outcome.FAILED, "note": f"Its changes cannot be checked in. {error}"}
            )
    leases.finish(_claim(node, body.hold), ended, body.log, wrapped.values(), body.answer)


@_route(wire.Abandon)
def abandon(node: str, body: wire.Abandon) -> None:
    leases.abandon(_claim(node, body.hold), body.why)
