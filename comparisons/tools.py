from typing import Annotated

from core.accounts.people import Actor
from core.mirror import lookup
from core.tools.registry import tool
from ocxlib.tools import toolkit
from ocxlib.tools.toolkit import Names, Record, Wait, about

from . import scores, services
from .models import Comparison, Task
from .schemas import ComparisonRecord, status_of, with_attempts
from .scores import Score

_LATEST = 10


class Comparisons(Record):
    summary: str | None = about("Who passed most, over all the comparisons of its set.", default=None)
    scores: list[Score] = about("For each pattern. `low` and `high` bound the pass rate's 95% interval.", default=[])
    unfinished: int | None = about("How many comparisons of its set still run.", default=None)
    comparison: ComparisonRecord | None = about("The one that was named.", default=None)
    tasks: list[str] = about("If none was named: the saved tasks.", default=[])
    latest: list[str] = about("And the latest comparisons, each as its id and its task.", default=[])
    note: str | None = about("What these lists leave out.", default=None)


class StoppedRuns(Record):
    runs: list[str] = about("Those that were told to stop. A program has five seconds to end.")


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
    task: Annotated[str, about("A saved task's name, or several with commas. `read_comparison` lists them.")],
    patterns: Annotated[Names, about("The agents' patterns. In a form or a shell, separate them with commas.")],
    repeat: Annotated[int, about("Attempts for each.")] = 1,
) -> ComparisonRecord:
    """Give tasks to several agents, and have each result checked. Follow it with `read_comparison`."""
    is_one = Task.objects.filter(project=actor.project, name=lookup.page_name(task, after="/tasks/").lower()).exists()
    first = services.compare(actor, [task] if is_one else task.split(","), patterns, repeat)
    return ComparisonRecord.of_all([first], actor)[0]


@tool(writes=True)
def stop_comparison(
    actor: Actor,
    comparison: Annotated[str, about("Its id.")],
    whole_set: Annotated[bool, about("Also the other comparisons of its set.")] = False,
) -> StoppedRuns:
    """Stop the runs of a comparison that have not ended."""
    found = services.find(actor, comparison)
    chosen = services.in_set(actor, found.set) if whole_set and found.set else [found]
    return StoppedRuns(runs=services.stop(actor, chosen))


@tool(positional=("comparison",))
def read_comparison(
    actor: Actor,
    comparison: Annotated[str, about("Its id. Leave it out for the tasks and the latest comparisons.")] = "",
    wait: Wait = 0,
) -> Comparisons:
    """Read how each attempt of a comparison did. With `wait`, it waits for the last check of its set."""
    if not comparison.strip():
        return _lists(actor)

    def look() -> Comparisons:
        found = services.find(actor, comparison)
        group = with_attempts(services.in_set(actor, found.set) if found.set else [found])
        every = [attempt for _, theirs in group for attempt in theirs]
        return Comparisons(
            summary=scores.summary(every) or None,
            scores=[each.rounded() for each in scores.of(every)],
            unfinished=sum(status_of(*each) == "running" for each in group),
            comparison=ComparisonRecord.of_all([found], actor)[0],
        )

    return toolkit.until(look, lambda found: not found.unfinished, wait)
