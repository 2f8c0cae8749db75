"""The queries behind each call of the node API. All others use the ORM as it is."""

from django.db.models import QuerySet

from core.compiled_queries import rows

from .models import Node, NodeStatus


@rows
def token_holder(digest: str) -> QuerySet[NodeStatus, tuple[str, str]]:
    return NodeStatus.objects.filter(digest=digest).values_list("name", "revision")


@rows
def pages(projects: list[str]) -> QuerySet[Node]:
    return Node.objects.filter(project__name__in=projects)


@rows
def statuses() -> QuerySet[NodeStatus]:
    return NodeStatus.objects.all()
