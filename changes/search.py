"""How the search finds changes."""

from collections.abc import Iterator

from core.accounts.people import Actor
from core.web.pages import public_url
from knowledge import records

from .models import Change, ChangeQuerySet


class Changes(records.Requests):
    needs = "o"

    def texts(self, keys: list[str]) -> Iterator[tuple[str, str, str]]:
        for change in Change.objects.filter(pk__in=keys).order_by("position"):
            yield change.key, f"{change.title}\n{change.branch}\n{change.text}", ""

    def visible_to(self, actor: Actor) -> ChangeQuerySet:
        changes = Change.objects.visible_to(actor)
        return changes.exclude(tip__in=actor.hidden_checkins) if actor.hidden_checkins else changes

    def matches(self, actor: Actor, rows: list[Change]) -> Iterator[records.Match]:
        for change in rows:
            title, text = f"{change.title}: {change.state}, from {change.branch}", records.beginning_of(change.text)
            url = public_url() + change.get_absolute_url()
            yield records.Match(kind="change", id=change.hash, title=title, text=text, url=url)
