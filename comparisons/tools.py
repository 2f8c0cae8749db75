from typing import Annotated

from core.accounts.people import Actor
from core.tools.registry import tool
from ocxlib.tools import toolkit
from ocxlib.tools.toolkit import Names, Record, Wait, about

from . import services
from .models import Comparison, Task
from .schemas import ComparisonRecord

_LATEST = 10


class Comparisons(Record):
    comparison: ComparisonRecord | None = about("The one that was named.", default=None)
    tasks: list[str] = about("If none was named: the saved tasks.", default=[])
    latest: list[str] = about("And the latest comparisons, each as its id and its task.", default=[])
    note: str | None = about("What these lists leave out.", default=None)


def _lists(actor: Actor) -> Comparisons:
    tasks, comparisons = list(Task.visible_to(actor).values_list("name", flat=True)), Comparison.visible_to(actor)
    latest = list(comparisons[:_LATEST])
    actor.note_read({each.topic.right for each in latest})
    older = comparisons.count() - len(latest)
    note = f"Older comparisons: {older:,}. The Tasks page and /api/v1/comparisons/ list them." if older else None
    return Comparisons(tasks=tasks, latest=[f"{each.hash[:10]} {each.task}" for each in latest], note=note)


@tool(writes=True)
def compare(
    actor: Actor,
    task: Annotated[str, about("A saved task's name. `read_comparison` lists them.")],
    patterns: Annotated[Names, about("The agents' patterns. In a form or a shell, separate them with commas.")],
    repeat: Annotated[int, about("Attempts for each.")] = 1,
) -> ComparisonRecord:
    """Give one task to several agents, and have each result checked. Follow it with `read_comparison`."""
    return ComparisonRecord.of_all([services.compare(actor, task, patterns, repeat)], actor)[0]


@tool(positional=("comparison",))
def read_comparison(
    actor: Actor,
    comparison: Annotated[str, about("Its id. Leave it out for the tasks and the latest comparisons.")] = "",
    wait: Wait = 0,
) -> Comparisons:
    """Read how each attempt of a comparison did. With `wait`, it waits for the last check."""
    if not comparison.strip():
        return _lists(actor)

    def look() -> ComparisonRecord:
        return ComparisonRecord.of_all([services.find(actor, comparison)], actor)[0]

    return Comparisons(comparison=toolkit.until(look, lambda found: found.status != "running", wait))
