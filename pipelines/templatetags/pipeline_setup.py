"""What other apps' pages show of `first_pipeline` and `blocked_hosts`."""

from contextlib import suppress
from typing import Any

from django import template

from core.accounts.people import Actor
from ocxlib.errors import OcxError
from pipelines import blocked_hosts, first_pipeline
from runs import services as runs
from runs.models import Run

from .pipelines import pipeline_of

register = template.Library()


@register.inclusion_tag("pipelines/_offer.html")
def pipeline_offer(actor: Actor) -> dict[str, Any]:
    with suppress(OcxError):
        return {"project": actor.project, "offer": actor.can("a") and first_pipeline.offer(actor.project)}
    return {}


@register.inclusion_tag("pipelines/_blocked_hosts.html")
def blocked_hosts_panel(actor: Actor, run: Run) -> dict[str, Any]:
    rows = blocked_hosts.of(actor, run)
    again = None
    if any(each.is_allowed for each in rows):
        asked = pipeline_of(actor, run) or run
        again = asked if "again" in runs.open_to(actor, asked) else None
    return {
        "project": actor.project,
        "run": run,
        "rows": rows,
        "again": again,
        "is_admin": actor.can("a"),
        "readable": actor.can("j"),
    }
