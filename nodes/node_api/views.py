"""The calls of the node API. It is private."""

import json
from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from core.mirror import bulk, outbox, repository_setup, sync
from core.mirror.models import Project
from core.tools.idempotency import call_once
from nodes import installer, placement, redis_users, registry, sealed_secrets, version_rollout, wire
from nodes.models import NodeStatus
from ocxlib import broker, site
from ocxlib.errors import Busy, Corrupt, NotAllowed, OcxError, status_of
from ocxlib.fossil.artifacts import File
from ocxlib.fossil.cards import name_of
from ocxlib.protocol.constants import NODE_PREFIX, UNNAMED
from ocxlib.protocol.messages import KeptFile
from ocxlib.protocol.pages import Node
from ocxlib.protocol.strict_json import cleaned
from patterns.models import Pattern
from runs import cache_access, commits, credentials, leases, logs, queues, trials, usage
from runs import stdin as run_stdin
from runs.models import Lease, Run

from . import archive_views, critic_relay, fossil_relay, trial_views
from .routes import add_route, claim_of, holds_join_token, route
from .routes import urlpatterns as urlpatterns

_NAMED_FILES = 50
_WAKE_UP = timedelta(seconds=2)


def _page(node: str, nodes: list[registry.KnownNode]) -> Node:
    return next((each.page.parsed for each in nodes if each.name == node), Node(paused=True))


def _source(node: str, project: str) -> wire.Source:
    login = NODE_PREFIX + node
    if node != registry.LOCAL:
        with suppress(OcxError):  # or the sweep might change the password before the node has used it
            registry.update_users(Project(name=project))
    with Project(name=project).open() as repository:
        code, password = repository.project_code, repository_setup.own_password(repository, login)
    url = site.load().project(project).url
    return wire.Source(project=project, code=code, url=url, login=login, password=password)


def _join(_: str, request: HttpRequest) -> wire.Joined:
    return wire.Joined(token=registry.join(wire.Join.model_validate_json(request.body).running))


add_route("join", _join, caller=holds_join_token)
add_route("archive", archive_views.store_release)
add_route("artifacts", archive_views.store_artifacts)
add_route("inputs", archive_views.artifacts, address="artifacts/<slug:digest>", method="GET")
add_route("history", archive_views.history, address="history/<slug:kind>", method="GET")
add_route("wheel", lambda *_: HttpResponse(installer.wheel(), "application/zip"), address=installer.WHEEL, method="GET")
add_route("release", lambda *_, digest: version_rollout.archive(digest), address="release/<slug:digest>", method="GET")
add_route(
    "fossil", lambda _, request, project: fossil_relay.to_fossil(request, project), address="fossil/<slug:project>/"
)


@route(wire.Wire)
def hello(node: str, body: wire.Wire) -> wire.Welcome:
    sources = [_source(node, project.name) for project in Project.readable()]
    slots, private = _page(node, registry.known()).slots, "" if site.redis_url() else broker.url()
    return wire.Welcome(name=node, slots=slots, broker=private, redis=redis_users.address_for(node), sources=sources)


@route(wire.Beat)
def beat(node: str, body: wire.Beat) -> wire.Orders:
    now = timezone.now()
    said = cleaned(body.model_dump(exclude={"lease_ids"})) | {"seen": now}
    bulk.update([NodeStatus(name=node, **said)], tuple(said))
    leases.renew(node, [claim_of(node, lease_id) for lease_id in body.lease_ids])
    if tried := [lease_id.claim for lease_id in body.lease_ids if lease_id.run == trials.ID]:
        trials.held(node, tried).update(at=now)
    nodes = registry.known()
    slots, takes = _page(node, nodes).slots, placement.taken_by(node, nodes)
    waiting = [asked_at for asked_at, _ in queues.next_offered(takes)] + [each.at for each in trials.waiting(takes)]
    unheard = any(not body.hears_redis or now - asked_at > _WAKE_UP for asked_at in waiting)
    free = max(slots - leases.busy_slots(node), 0) if unheard else 0
    free = min(free, Run.objects.filter(offered=True)[:free].count() or 1) if free else 0
    is_at_rest = body.hears_redis and not (body.lease_ids or body.lends or waiting)
    pause = min(4 if is_at_rest else 2, settings.LEASE_SECONDS / 4)
    has_critic_request = body.lends and critic_relay.waiting_for(node).exists()
    orders = wire.Orders(slots=slots, free_slots=free, beat_seconds=pause, has_critic_request=has_critic_request)
    orders.needs_engine = body.engines is None and Pattern.any_names_image()
    if node_status := next((each.node_status for each in nodes if each.name == node), None):
        orders.follow = version_rollout.order_for(node_status, is_idle=not body.lease_ids)
        orders.warning = registry.OUTDATED if node_status.outdated and not node_status.following else ""
    return orders


@route(wire.Wire)
def claim(node: str, body: wire.Wire) -> wire.Assignment | None:
    nodes = registry.known()
    slots, takes = _page(node, nodes).slots, placement.taken_by(node, nodes)
    if trial := trials.claim(node, takes, lambda: leases.busy_slots(node) < slots):  # someone is watching it
        return trial_views.assignment(trial, partial(_source, node))
    while lease := leases.claim(node, slots, takes):
        try:
            return _assignment(node, lease)
        except (Busy, Corrupt):
            leases.take_back(leases.Claim(node, lease.run.project_id, lease.run.hash, lease.claim))
    return None


def _assignment(node: str, lease: Lease) -> wire.Assignment:
    outbox.expect(lease.run.project_id)  # for its `started`
    run, checkin = lease.run, lease.started.get("checkin")
    stdin, turn = run_stdin.first(run, checkin)
    plan, ignore = run.planned, ""
    if plan.cache:
        plan = plan.model_copy(update={"cache_access": cache_access.of_run(run, checkin, lease.ref)})
    if plan.has_credential:
        with run.project.open() as repository:
            ignore = repository.setting("ignore-glob")
    return wire.Assignment(
        lease_id=wire.LeaseId(project=run.project_id, run=run.hash, claim=lease.claim),
        plan=plan,
        sealed=sealed_secrets.for_node(node, run.project_id, plan),
        checks=trials.checks_of(run) if checkin else None,
        checkin=checkin,
        # A check that skips its tests on other branches would fail the original, and pass every attempt.
        branch="ocx/comparison" if plan.protect else lease.ref.branch,
        tag=lease.ref.tag,
        source=_source(node, run.project_id) if checkin else None,
        stdin=stdin,
        turn=turn,
        ignore=ignore,
        title=run.prompt.strip().partition("\n")[0],
        hidden=list(map(str, site.private_paths())),
    )


@route(wire.LeaseId)
def start(node: str, body: wire.LeaseId) -> wire.Progress:
    run = leases.start(claim_of(node, body))
    outbox.expect(run.project_id)  # for its `ended`, or the next run's `started`
    return wire.Progress(stop=run.stop, pushed=True, allowance=usage.allowance(run))


@route(wire.Output)
def log(node: str, body: wire.Output) -> wire.Progress:
    run = leases.held(claim_of(node, body.lease_id))
    posts, turn = ("", 0) if body.after is None else run_stdin.later(run, body.after)
    usage.record(run, body.tokens)
    offset = logs.append(run, body.offset, body.data)
    return wire.Progress(stop=run.stop, offset=offset, posts=posts, turn=turn, allowance=usage.allowance(run))


@route(wire.ToolCall)
def tool(node: str, body: wire.ToolCall) -> wire.ToolAnswer:
    run = leases.held(claim_of(node, body.lease_id))
    try:
        caller, key = credentials.RunCaller(run), f"{run.key}/{body.key}"
        result = (
            call_once(credentials.tool(body.name), caller, json.loads(body.arguments), key)
            if body.name
            else {"tools": credentials.descriptions(run)}
        )
    except OcxError as error:
        return wire.ToolAnswer(status=status_of(error), body=str(error))
    return wire.ToolAnswer(status=200, body=json.dumps(result))


@route(wire.Push)
def push(node: str, body: wire.Push) -> wire.Pushed:
    changed = {path: (each.content, each.mode) for path, each in body.files.items()}
    stored = [File(path, each.hash, each.mode) for path, each in body.stored.items()]
    try:
        run = leases.held(claim_of(node, body.lease_id))
        pushed = commits.push(run, body.comment, changed, set(body.removed), body.left_out, stored=stored)
    except NotAllowed as error:
        raise leases.Gone(str(error)) from error
    made, named = pushed.checkin, list(pushed.left_out.items())[:_NAMED_FILES]
    left_out = {path if len(path) <= 200 else f"...{path[-200:]}": why for path, why in named}
    if unnamed := len(pushed.left_out) - len(left_out):
        left_out[UNNAMED] = f"{unnamed:,} more were left out."
    return wire.Pushed(
        checkin=made.artifact.hash if made else None, branch=made.branch if made else None, left_out=left_out
    )


@route(wire.Result)
def finish(node: str, body: wire.Result) -> wire.Finished:
    outbox.expect(body.lease_id.project)
    wrapped = leases.pack(claim_of(node, body.lease_id), body.files)
    files = [KeptFile(name=name, hash=name_of(wrapped[name]), size=len(body.files[name])) for name in wrapped]
    given = {"toolchain": body.toolchain, "failures": body.failures}
    lists = leases.pack(claim_of(node, body.lease_id), {name: content for name, content in given.items() if content})
    names = {name: name_of(content) for name, content in lists.items()}
    tests = body.ended.tests and body.ended.tests.model_copy(update={"failures": names.get("failures")})
    stored = {"log": None, "files": files or None, "toolchain": names.get("toolchain"), "tests": tests}
    ended = body.ended.model_copy(update={"run": body.lease_id.run} | stored)
    if body.push:
        try:
            ended = ended.model_copy(update={"left_out": push(node, body.push).left_out or None})
        except (Busy, leases.Gone):
            raise
        except OcxError as error:  # sending it again would not help
            ended = ended.with_error(f"Its changes cannot be checked in. {error}")
    contents = [*wrapped.values(), *lists.values()]
    project = leases.finish(claim_of(node, body.lease_id), ended, body.log, contents, body.answer)
    is_awaited = body.ended.steps is not None or body.heard  # by other jobs, or by a session's next run
    following = claim(node, body) if body.wants_next and not is_awaited else None
    if following and following.lease_id.project == project.name and following.lease_id.run != trials.ID:
        return wire.Finished(queued=True, next=following)
    try:
        sync.catch_up(project)
    except Exception:
        if not following:
            raise
        # That run is claimed, and must reach the slot. The node sends the result again, and then hears the cause.
        return wire.Finished(queued=True, next=following)
    if body.heard:
        leases.pass_on_unheard(claim_of(node, body.lease_id), body.heard)
    return wire.Finished(next=following)


@route(wire.Abandon)
def abandon(node: str, body: wire.Abandon) -> None:
    placement.wake(leases.abandon(claim_of(node, body.lease_id), body.why, body.fetch_failure))


@route(wire.Late)
def late(node: str, body: wire.Late) -> None:
    leases.add_late_log(claim_of(node, body.lease_id), body.log)


@route(wire.LeaseId)
def find_lender(node: str, body: wire.LeaseId) -> wire.Lender | None:
    return critic_relay.find_lender(node, leases.held(claim_of(node, body)))


@route(wire.CriticRequest)
def borrow(node: str, body: wire.CriticRequest) -> wire.CriticMessage | None:
    return critic_relay.borrow(node, leases.held(claim_of(node, body.lease_id)), body)


@route(wire.CriticMessage)
def lend(node: str, body: wire.CriticMessage) -> wire.CriticMessage | None:
    return critic_relay.lend(node, body)
