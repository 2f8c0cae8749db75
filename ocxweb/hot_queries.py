"""What `mirror_handlers` asks after each sync, which is three times for every run."""

from django.db.models import QuerySet

from comparisons.models import Comparison
from core.compiled_queries import rows
from core.mirror.models import Project


@rows
def due_comparisons(project: Project) -> QuerySet[Comparison, tuple[object]]:
    return Comparison.objects.filter(project=project, due=True).values_list("pk")[:1]
