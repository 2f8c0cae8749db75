from typing import Any

from django.db.models import QuerySet

from core.accounts.people import Actor
from core.api.resources import Resource, text
from ocxlib import site

from . import registry
from .models import Node
from .schemas import NodeRecord


class Nodes(Resource):
    """Nodes. They serve every project."""

    queryset, record, ordering, key = Node.objects.all(), NodeRecord, "name", "name"
    filters = {"name": text("name", "icontains")}

    def rows(self, actor: Actor) -> QuerySet[Any]:
        if not registry.shows_to(actor):
            actor.require("j")
        return Node.objects.filter(project=site.load().projects[0].name)

    def records(self, rows: list[Node], actor: Actor) -> list[NodeRecord]:
        return NodeRecord.of_all(rows)


RESOURCES = {"nodes": Nodes}
