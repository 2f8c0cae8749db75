"""Progress bars for the server's commands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import progress


@contextmanager
def progress_bars(project: str, *, transient: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.MofNCompleteColumn())
    tasks: dict[str, progress.TaskID] = {}
    bars = progress.Progress(*columns, progress.TimeRemainingColumn(), transient=transient)

    def update(step: str, done: int, total: int) -> None:
        if step not in tasks:
            tasks[step] = bars.add_task(f"{project}: {step.lower()}")
        bars.update(tasks[step], completed=done, total=total)

    with nullcontext() if transient and not bars.console.is_terminal else bars:
        yield update
