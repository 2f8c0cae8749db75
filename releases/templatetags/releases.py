"""What the overview shows of releases. It reaches this by name, since `runs` may not import `releases`."""

from django import template

from core.accounts.people import Actor
from releases import services
from releases.models import App, Release

register = template.Library()


@register.simple_tag
def waiting_releases(actor: Actor) -> list[Release]:
    """Each app's next one, unless it has been served before."""
    latest = ((app, app.next) for app in services.visible_apps(actor))
    return [release for app, release in latest if release and not app.servings.filter(release=release.hash).exists()]


@register.filter
def comment_of(comments: dict[str, str], release: Release | None) -> str:
    return comments.get(release.checkin, "") if release else ""


@register.simple_tag
def stageable_apps(actor: Actor) -> list[App]:
    return [app for app in services.visible_apps(actor) if not app.fault] if actor.sender.role.develops else []
