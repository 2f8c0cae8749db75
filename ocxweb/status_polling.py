"""Tell live pages of what changes with no one to say so, such as a node or an app host that falls silent."""

from core.mirror.models import Project
from nodes import registry
from ocxlib import events
from releases import runtime
from runs import hot_queries
from runs.models import Lease

_last: dict[str, object] = {}


def publish(projects: list[Project]) -> None:
    nodes = [
        (each.page.version, each.status, each.node_status and vars(each.node_status) | {"seen": None, "_state": None})
        for each in registry.known()
    ]
    now = {
        events.NODES: (nodes, set(Lease.objects.values_list("run", "node"))),
        events.APPS: runtime.all_problems(projects),
        events.EVERYTHING: [(each.pk, each.status) for each in hot_queries.open_trials()],
    }
    for topic, state in now.items():
        if _last.get(topic) != state:
            _last[topic] = state
            events.publish(topic)
