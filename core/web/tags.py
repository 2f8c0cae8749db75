"""Tags and filters for every template."""

import shlex
from datetime import datetime

from django import template
from django.conf import settings
from django.templatetags.static import static
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt

from core.accounts import people
from core.accounts.people import Actor
from core.mirror import authority
from core.mirror.models import Project

register = template.Library()
register.simple_tag(static)
shell = register.filter("shell", shlex.join)
register.filter("short", lambda name: str(name or "")[:10])

# Raw HTML stays text, and markdown-it refuses javascript: links.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).disable("image")
_MARKDOWN_CHARACTERS = 20_000
_LOOKS_LIKE = dict.fromkeys(("staging", "switching", "starting"), "running") | {
    "staged": "waiting",
    "draining": "paused",
    "outdated": "broken",
}
_LOOKS_LIKE |= {"served": "ready", "healthy": "ready", "unhealthy": "broken", "declined": "failed", "idle": "stopped"}
_LOOKS_LIKE |= {
    "passed": "succeeded",
    "unchanged": "failed",
    "unjudged": "stopped",
    "skipped": "stopped",
    "pending": "waiting",
    "ended": "ready",
}
_LOOKS_LIKE |= {
    "next": "waiting",
    "checking": "running",
    "rejecting": "running",
    "rejected": "refused",
}
_LOOKS_LIKE |= dict.fromkeys(("rolled back", "replaced", "inherited", "superseded", "preview", "ran"), "stopped")
_LOOKS_LIKE |= {"failing": "broken", "blocked": "refused"}
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


@register.filter
def markdown(text: str, whole: str = "") -> SafeString:
    if len(text) > _MARKDOWN_CHARACTERS and not whole:
        text = text[:_MARKDOWN_CHARACTERS] + "\n\n*The rest is in Fossil.*"
    return SafeString(_MARKDOWN.render(text).replace("<pre>", '<pre tabindex="0">'))  # so that keys can scroll it


@register.filter
def pairs(values: dict[str, str]) -> list[tuple[str, str]]:
    """A template's `.items` would find a key of that name first."""
    return list(values.items())


@register.filter
def with_code(text: str) -> SafeString:
    return SafeString(_MARKDOWN.renderInline(text))


@register.filter
def ago(when: datetime | None) -> SafeString:
    if not when:
        return mark_safe("never")
    seconds = (timezone.now() - when).total_seconds()
    words = next((f"{seconds // size:.0f} {unit} ago" for size, unit in _UNITS if seconds >= size), "just now")
    return format_html(
        '<time class="ago" datetime="{}" title="{}">{}</time>', when.isoformat(), f"{when:%Y-%m-%d %H:%M:%S} UTC", words
    )


@register.filter
def duration(seconds: object) -> str:
    if not isinstance(seconds, int | float):
        return ""
    if seconds < 60:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


@register.filter
def look(word: str) -> str:
    """The state whose icon and colour this one has."""
    return _LOOKS_LIKE.get(word, word)


@register.simple_tag
def status(word: str, like: str = "") -> SafeString:
    """A state as a word, an icon and a colour. The last two may be those of another state."""
    html = '<span class="status {0}"><svg aria-hidden="true"><use href="#icon-{0}"/></svg>{1}</span>'
    return format_html(html, like or look(word), word)


@register.filter
def is_operator(actor: Actor) -> bool:
    return authority.is_operator(actor.login)


@register.inclusion_tag("_preview_banner.html")
def preview_banner() -> dict[str, str]:
    return {"checkin": settings.PREVIEW_OF}


@register.simple_tag
def projects_of(actor: Actor) -> list[Project]:
    return [
        each for each in Project.readable() if each == actor.project or people.actor(each, actor.login).capabilities
    ]
