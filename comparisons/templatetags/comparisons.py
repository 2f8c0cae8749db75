"""What the runs' pages show of comparisons. They reach it by name, since `runs` may not import `comparisons`."""

from django import template

from comparisons.models import Comparison
from runs.models import Run

register = template.Library()


@register.simple_tag
def comparison_of(run: Run) -> Comparison | None:
    return Comparison.objects.filter(project=run.project_id, hash=run.cause).first() if run.cause else None


@register.simple_tag
def check_of(run: Run) -> str:
    found = comparison_of(run)
    return str((found.settings or {}).get("check")) if found else "test"
