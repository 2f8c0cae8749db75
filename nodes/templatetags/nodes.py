"""What the pages of runs and patterns show of nodes. They reach it by name, since they may not import `nodes`."""

from django import template

from core.accounts.people import Actor
from core.mirror import authority
from nodes import placement, registry, sealed_secrets
from ocxlib.protocol import planner
from patterns.models import Pattern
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
    manages = detailed and authority.is_operator(actor.login)
    return {"rows": rows, "readable": readable, "detailed": detailed, "manages": manages, "project": actor.project}


@register.inclusion_tag("nodes/_secrets.html")
def pattern_secrets(actor: Actor, pattern: Pattern) -> dict[str, object]:
    if not (actor.can("a") and pattern.rules.settings):
        return {}
    plan, typed = sealed_secrets.plan_of(pattern), list(sealed_secrets.of(pattern.project_id, pattern.name))
    rows = [
        (node, planner.offers(node.name, node.page.parsed, plan), [each for each in typed if each.node_id == node.name])
        for node in registry.known()
    ]
    shown = {"names": list(dict.fromkeys(plan.all_secrets)), "is_testable": sealed_secrets.is_testable(pattern)}
    return {"project": actor.project, "pattern": pattern, "rows": rows, **shown}
