"""The overview reaches this by name, since `runs` may not import `ops`."""

from django import template

from core.accounts.people import Actor
from ops import needs_you
from runs.models import Run

register = template.Library()
_PANEL = 10


@register.simple_tag
def needs_panel(actor: Actor) -> dict[str, object]:
    waiting, dismissed = needs_you.items(actor)
    Run.load_messages(item.run for item in waiting[:_PANEL] if item.run)
    return {"shown": waiting[:_PANEL], "count": len(waiting), "more": len(waiting[_PANEL:]), "hidden": len(dismissed)}
