from typing import Any

from django.db.models import QuerySet

from core.accounts.people import Actor
from core.api.resources import Resource, period, text

from .models import Comparison, Task
from .schemas import ComparisonRecord, TaskRecord


class Tasks(Resource):
    """Saved tasks."""

    queryset, record, ordering, key = Task.objects.all(), TaskRecord, "name", "name"
    filters = {"name": text("name", "icontains")}

    def rows(self, actor: Actor) -> QuerySet[Any]:
        return Task.visible_to(actor)

    def records(self, rows: list[Task], actor: Actor) -> list[TaskRecord]:
        return list(map(TaskRecord.of, rows))


class Comparisons(Resource):
    """Comparisons with their attempts, the newest first."""

    queryset, record, ordering, key = Comparison.objects.all(), ComparisonRecord, "-position", "hash"
    filters = {"task": text("task"), "asker": text("asker"), **period("asked_at")}

    def rows(self, actor: Actor) -> QuerySet[Any]:
        return Comparison.visible_to(actor)

    def records(self, rows: list[Comparison], actor: Actor) -> list[ComparisonRecord]:
        return ComparisonRecord.of_all(rows, actor)


RESOURCES = {"tasks": Tasks, "comparisons": Comparisons}
