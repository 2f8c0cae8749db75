"""What the runs' pages show of nodes. They reach it by name, since `runs` may not import `nodes`."""

from django import template

from core.accounts.people import Actor
from nodes import placement, registry
from runs.models import Lease, Run

register = template.Library()
register.simple_tag(placement.waits_for)


@register.inclusion_tag("nodes/_rows.html")
def node_rows(actor: Actor, detailed: bool = False) -> dict[str, object]:
    readable = registry.shows_to(actor)
    visible = Run.objects.visible_to(actor)
    rows = [
        (node, Lease.objects.filter(node=node.name).count(), visible.filter(lease__node=node.name))
        for node in (registry.known() if readable else [])
    ]
    return {"rows": rows, "readable": readable, "detailed": detailed}
