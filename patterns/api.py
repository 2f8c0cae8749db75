from typing import Any

from django.db.models import QuerySet

from core.accounts.people import Actor
from core.api.resources import Resource, text

from .models import Pattern
from .schemas import PatternRecord


class Patterns(Resource):
    """Active patterns. Without the right to read the wiki, only those that you may ask for."""

    queryset, record, ordering, key = Pattern.objects.all(), PatternRecord, "name", "name"
    filters = {"name": text("name", "icontains")}

    def rows(self, actor: Actor) -> QuerySet[Any]:
        rows = super().rows(actor)
        return rows if actor.can("j") else rows.filter(pk__in=[row.pk for row in rows if row.is_open_to(actor.sender)])

    def records(self, rows: list[Pattern], actor: Actor) -> list[PatternRecord]:
        return [PatternRecord.of(row, actor) for row in rows]


RESOURCES = {"patterns": Patterns}
