"""How pages show changes. The apps below this one reach it by name, since they may not import it."""

from django import template
from django.utils.safestring import SafeString

from changes import unreviewed
from changes.checks import Check
from changes.models import Change
from core.accounts.people import Actor
from core.web import diffs, tags
from ocxlib.diffs import hunks
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from releases.models import Release

register = template.Library()

_CHECKS = {"needs_go": ("paused",), "missing": ("not run", "offline")}


@register.simple_tag
def check_status(check: Check) -> SafeString:
    if check.run and check.state in ("running", "broken"):
        return tags.status(check.run.status, "broken" if check.state == "broken" else "")
    return tags.status(*_CHECKS.get(check.state, (check.state,)))


@register.simple_tag
def replacement(line: str, suggestion: str) -> SafeString:
    old, new = (text.removesuffix("\n").encode(errors="replace") + b"\n" for text in (line, suggestion))
    return diffs.as_rows(hunks.between(old, new if suggestion else b""))


@register.simple_tag
def change_of(actor: Actor, branch: str) -> Change | None:
    return Change.objects.visible_to(actor).latest_of(actor.project, branch)


@register.simple_tag
def unreviewed_in(actor: Actor, release: Release, current: Release | None) -> set[str]:
    """Of all the check-ins that accepting it would bring, and not only those that its page lists."""
    if not actor.can("o"):
        return set()
    try:
        with actor.project.open() as repository:
            brought = checkins.ancestry_beyond(repository, release.checkin, current.checkin if current else None, -1)
        return unreviewed.among(actor.project, brought)
    except OcxError:  # the page gives the cause in place of the diff
        return set()
