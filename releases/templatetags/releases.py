"""How pages show releases. A run's page reaches this by name, since `runs` may not import `releases`."""

from django import template
from django.utils.html import format_html

from core.accounts.people import Actor
from ocxlib.protocol.constants import INSTALLED
from releases import services
from releases.models import App, Release, reads_checkins

register = template.Library()


@register.simple_tag(takes_context=True)
def release_name(context: template.Context, release: Release) -> str:
    """Its branch, message and author, and then its hash."""
    if release.hash == INSTALLED:
        return "The installed version"
    name = format_html('<code class="quiet">{}</code>', release.hash[:10])
    if not release.branch:
        return name
    if reads_checkins(context["actor"]):
        name = format_html('{} <span class="quiet">by {}</span> {}', release.message, release.author, name)
    return format_html('<span class="branch">{}</span> {}', release.branch, name)


@register.simple_tag(takes_context=True)
def release_named(context: template.Context, app: App, name: str) -> str:
    """Its hash alone, if the mirror no longer has it."""
    return release_name(context, app.release_named(name) or Release(hash=name))


@register.simple_tag
def stageable_apps(actor: Actor) -> list[App]:
    return [app for app in services.visible_apps(actor) if not app.fault] if actor.sender.role.develops else []
