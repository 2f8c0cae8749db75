"""Which nodes could take a run: wake them, or say why none does."""

from ocxweb import broker
from ocxweb.celery import app
from ocxweb.protocol import planning
from runs.models import Lease, Run

from . import registry


def wake(runs: list[Run], **_: object) -> None:
    plans = [run.planned for run in runs]
    for page in registry.pages_at_home():
        node = page.parsed
        takes = 0 if node.paused else sum(planning.offers(page.name, node, plan) for plan in plans)
        for _slot in range(min(takes, node.slots - Lease.objects.filter(node=page.name).count())):
            broker.send(app, broker.WAKE, broker.node_queue(page.name))


def waits_for(run: Run) -> str:
    if run.refusal or run.stop:
        return "Its answer is being written."
    if run.held:
        return "It waits for a developer or an admin to start it."
    if lease := Lease.objects.filter(run=run).first():
        return f"Node {lease.node} has claimed it, and is preparing its files."
    plan = run.planned
    able = [node for node in registry.known() if planning.offers(node.name, node.page.parsed, plan)]
    ready = [node for node in able if node.status == "ready"]
    if not able:
        needs = [f'is named "{plan.node}"'] * bool(plan.node) + [f'has the label "{each}"' for each in plan.labels]
        needs += [f"may act as {plan.user}"] * bool(plan.user)
        return f"No node offers this. It needs one that {' and '.join([*needs, f'may run {run.title}'])}."
    if not ready:
        return f"No node that offers this is ready: {', '.join(f'{node.name} is {node.status}' for node in able)}."
    if all(Lease.objects.filter(node=node.name).count() >= node.page.parsed.slots for node in ready):
        ahead = Run.objects.filter(offered=True, asked_at__lte=run.asked_at)
        count = ahead.exclude(project=run.project_id, position__gte=run.position).count()
        return f"All slots are busy on {', '.join(node.name for node in ready)}. Runs waiting ahead of it: {count}."
    return "A node is about to take it."


def problems() -> dict[str, str]:
    """For /healthz."""
    nodes = registry.known()
    if any(node.status == "ready" for node in nodes):
        return {}
    states = " ".join(f"{node.name} is {node.status}. {node.problem}".strip() for node in nodes)
    return {"node": f"No node is ready. {states}".strip()}
