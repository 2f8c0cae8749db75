"""What the runs' pages show of nodes. They reach it by name, since `runs` may not import `nodes`."""

from django import template

from core.accounts.people import Actor
from nodes import placement, registry
from runs import hot_queries
from runs.models import Run

register = template.Library()
register.simple_tag(placement.waits_for)


@register.inclusion_tag("nodes/_rows.html")
def node_rows(actor: Actor, detailed: bool = False) -> dict[str, object]:
    readable = registry.shows_to(actor)
    visible = Run.objects.visible_to(actor)
    rows = []
    for node in registry.known() if readable else []:
        leased = hot_queries.leases_of(node.name)
        rows.append((node, len(leased), visible.filter(pk__in=leased)))
    return {"rows": rows, "readable": readable, "detailed": detailed}
