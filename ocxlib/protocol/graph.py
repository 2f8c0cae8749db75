"""What comes next, among runs that wait for one another. Pipelines, stages and comparisons all ask here."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Generic, TypeVar

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Next(Generic[Name]):
    ready: list[Name]
    """Not yet asked for, and all that they need has passed."""
    skipped: dict[Name, Name]
    """They will never be asked for, each because of this need."""
    open: list[Name]
    """Asked for, and not yet ended."""

    @property
    def is_over(self) -> bool:
        return not (self.ready or self.open)


def next_runs(needs: Mapping[Name, Collection[Name]], passed: Mapping[Name, bool | None]) -> Next[Name]:
    """`passed` has those that were asked for, with None until they end. So asking again after a crash repeats none."""
    skipped: dict[Name, Name] = {}
    for name in TopologicalSorter(needs).static_order():
        for need in needs[name] if name not in passed else ():
            if passed.get(need) is False or need in skipped:
                skipped.setdefault(name, need)
    ready = [name for name in needs if name not in passed and all(map(passed.get, needs[name]))]
    return Next(ready, skipped, [name for name in needs if passed.get(name, False) is None])
