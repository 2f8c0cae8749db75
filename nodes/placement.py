"""Which nodes could take a run: wake them, or say why none does."""

from collections.abc import Callable

from django.db import transaction

from core.celery import app
from ocxlib import broker
from ocxlib.protocol import planner
from ocxlib.protocol.planner import Plan
from runs import leases
from runs.models import FetchFailure, Lease, Run

from . import registry, sealed_secrets


def taken_by(name: str, nodes: list[registry.KnownNode]) -> Callable[[Plan], bool]:
    """A node that cannot start a run leaves it to one that can. Only if there is none does it take it, to refuse it.

    Nor does it take one whose secrets were sealed only to other nodes.
    """
    pages = {node.name: node.page.parsed for node in nodes}
    node_statuses = {node.name: node.node_status for node in nodes if node.node_status}
    by_version: dict[str | None, set[str]] = {}

    def takes(plan: Plan) -> bool:
        if name not in pages or pages[name].paused or not planner.offers(name, pages[name], plan):
            return False
        if name in node_statuses and (node_statuses[name].following or node_statuses[name].outdated):
            return False
        able = [each for each in node_statuses if node_statuses[each].can_start(plan) and node_statuses[each].seen]
        if plan.pattern_version not in by_version:
            by_version[plan.pattern_version] = sealed_secrets.chosen_nodes(plan)
        chosen = by_version[plan.pattern_version]
        if name not in chosen and any(each in pages and planner.offers(each, pages[each], plan) for each in chosen):
            return False
        return name in able or not any(planner.offers(each, pages[each], plan) for each in able)

    return takes


def wake(plans: list[Plan]) -> None:
    """Tells each node that could take one of these runs to claim it, once the transaction has been committed."""
    if plans:
        transaction.on_commit(lambda: _send_wake_ups(plans))


def _send_wake_ups(plans: list[Plan]) -> None:
    nodes = registry.known()
    for node in nodes:
        if node.node_status and node.node_status.online and node.node_status.hears_redis:
            free = node.page.parsed.slots - leases.busy_slots(node.name)
            for _slot in range(min(sum(map(taken_by(node.name, nodes), plans)), free)):
                broker.send(app, broker.WAKE, broker.node_queue(node.name))


def waits_for(run: Run) -> str:
    if run.refusal or run.stop:
        return "Its answer is being written."
    if run.held:
        return "It waits for a developer or an admin to start it."
    if run.for_person:
        return f"It waits for a person to take it: {', '.join(run.planned.take) or 'no one may'}."
    if run.is_pipeline:
        return "Its jobs are about to be asked for."
    if run.project.held_up:
        return "Another program holds the write lock on the project's repository. The run goes on when that ends."
    if failure := FetchFailure.objects.filter(run=run.key).first():
        lease = Lease.objects.filter(run=run).first()
        return f"{failure.cause}. " + (f"Node {lease.node} is trying again." if lease else "It is tried again.")
    if lease := Lease.objects.filter(run=run).first():
        installs = " The first time, it also installs its program, which takes a while." * bool(run.planned.install)
        return f"Node {lease.node} has claimed it, and is preparing its files.{installs}"
    if run.project.is_paused:
        return "OCX could not write to the project's repository, and tries again. If that lasts, run `ocx doctor`."
    plan = run.planned
    able = [node for node in registry.known() if planner.offers(node.name, node.page.parsed, plan)]
    chosen = sealed_secrets.chosen_nodes(plan)
    able = [node for node in able if node.name in chosen] or able
    able = [node for node in able if node.node_status and node.node_status.can_start(plan)] or able
    ready = [node for node in able if node.status == "ready"]
    if not able:
        needs = [f'is named "{plan.node}"'] * bool(plan.node) + [f'has the label "{each}"' for each in plan.labels]
        needs += [f"may act as {plan.user}"] * bool(plan.user)
        return (
            f"No node offers this. It needs one that {' and '.join([*needs, f'may run {run.pattern or run.title}'])}."
        )
    if not ready:
        return f"No node that offers this is ready: {', '.join(f'{node.name} is {node.status}' for node in able)}."
    if all(Lease.objects.filter(node=node.name).count() >= node.page.parsed.slots for node in ready):
        ahead = Run.objects.filter(offered=True, principal=run.principal, asked_at__lte=run.asked_at)
        count = ahead.exclude(project=run.project_id, position__gte=run.position).count()
        names = ", ".join(node.name for node in ready)
        return f"All slots are busy on {names}. Senders take turns, and {run.principal} has {count} ahead of it."
    return "A node is about to take it."


def problems() -> dict[str, str]:
    """For /healthz."""
    nodes = registry.known()
    if any(node.status == "ready" for node in nodes):
        return {}
    states = " ".join(f"{node.name} is {node.status}. {node.problem}".strip() for node in nodes)
    return {"node": f"No node is ready. {states}".strip()}
