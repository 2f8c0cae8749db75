"""`stage`, and `status`, which is here because it tells of every other app. No tool accepts, rejects or rolls back."""

from typing import Annotated

from core.accounts.people import Actor
from core.mirror import lookup
from core.tools.registry import tool
from nodes import placement, registry
from nodes.schemas import NodeRecord
from ocxlib.errors import NotFound
from ocxlib.protocol.constants import State
from ocxlib.tools import toolkit
from ocxlib.tools.toolkit import More, Record, Wait, about
from patterns.models import Pattern
from runs import blocked_hosts
from runs import services as run_verbs
from runs.models import Run
from runs.schemas import RunRecord

from . import schemas, services
from .models import Request
from .schemas import AppRecord, RequestRecord

_RUNS = 10


class Status(Record):
    run: RunRecord | None = about("The run that was named.", default=None)
    blocked: list[str] = about("The hosts that this run was kept from reaching.", default=[])
    request: RequestRecord | None = about("The stage that was named.", default=None)
    runs: list[RunRecord] = about("Those that have not ended, then the latest.", default=[])
    patterns: list[str] = about("Those that you may ask for.", default=[])
    broken: list[str] = about("The patterns whose pages an admin must correct, each with why.", default=[])
    nodes: list[NodeRecord] = []
    apps: list[AppRecord] = []
    more: More = None

    def gist(self) -> object:
        """What counts as a change."""
        runs = [(run.id, run.state) for run in (self.run, *self.runs) if run]
        return runs, self.request, self.apps, [(node.name, node.status) for node in self.nodes]

    @property
    def is_final(self) -> bool:
        answered = self.request and self.request.status not in ("staging", "switching", "rejecting")
        return bool(answered or (self.run and self.run.state == State.ENDED))


@tool(writes=True)
def stage(
    actor: Actor,
    app: Annotated[str, about("The app's name. `status` lists them.")],
    checkout: Annotated[str, about("A branch, a tag or a check-in. By default the main branch.")] = "",
    wait: Annotated[float, about("Seconds to wait for the answer, 60 at most. `status` can wait on.", ge=0)] = 10,
) -> RequestRecord:
    """Build a release of an app, and give it a preview. Only a person can then accept it."""
    found = services.find_app(actor, app)
    asked = found.requests.filter(hash=services.stage(actor, found, lookup.checkout(checkout)).hash)
    return RequestRecord.of(toolkit.until(asked.get, lambda request: request.answer, wait), found, actor)


@tool(positional=("run",))
def status(
    actor: Actor,
    run: Annotated[str, about("One run, or one stage's id. Leave it out for the whole project.")] = "",
    wait: Wait = 0,
) -> Status:
    """Show one run, or the project's runs, patterns, nodes and apps. Call this first."""

    def look() -> Status:
        return _of_one(actor, run) if run.strip() else _of_all(actor)

    first = look()
    return toolkit.until(look, lambda now: now.is_final or now.gist() != first.gist(), wait) if wait else first


def _of_one(actor: Actor, name: str) -> Status:
    try:
        run = run_verbs.find(actor, name)
    except NotFound as no_run:
        apps = {app.name: app for app in services.visible_apps(actor)}
        requests = Request.objects.filter(project=actor.project, app__in=apps)
        for field in ("hash", "answer_hash"):
            try:
                request = lookup.by_prefix(requests, field, name, "request")
            except NotFound:
                continue
            return Status(request=RequestRecord.of(request, apps[request.app], actor))
        raise no_run from None
    return Status(run=_with_reason(run, actor), blocked=blocked_hosts.named(actor, run))


def _with_reason(run: Run, reader: Actor) -> RunRecord:
    record = RunRecord.of(run, reader)
    if run.state == State.WAITING and not run.held:
        record.note = placement.waits_for(run)
    return record


def _of_all(actor: Actor) -> Status:
    runs = Run.objects.visible_to(actor).without_jobs().order_by("-position")
    shown = [
        *runs.filter(state__in=[State.WAITING, State.RUNNING])[: _RUNS + 1],
        *runs.filter(state=State.ENDED)[: _RUNS + 1],
    ]
    pages = list(Pattern.objects.filter(project=actor.project))
    patterns = [each.name for each in pages if each.is_open_to(actor.sender)]
    broken = [f"{each.name}: {each.fault}" for each in pages if each.fault and not actor.run and actor.can("j")]
    nodes = NodeRecord.of_all(registry.pages_at_home()) if registry.shows_to(actor) else []
    apps = AppRecord.of_all(list(schemas.apps_for(actor)[: toolkit.ROWS + 1]), actor)
    is_cut = len(shown) > _RUNS or max(len(patterns), len(broken), len(nodes), len(apps)) > toolkit.ROWS
    return Status(
        runs=[_with_reason(run, actor) for run in shown[:_RUNS]],
        patterns=patterns[: toolkit.ROWS],
        broken=broken[: toolkit.ROWS],
        nodes=nodes[: toolkit.ROWS],
        apps=apps[: toolkit.ROWS],
        more="There are more. GET /api/v1/runs/ lists them with filters, as do patterns/, nodes/ and apps/."
        if is_cut
        else None,
    )
