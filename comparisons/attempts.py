"""Each attempt with its check, and what the attempts of a pattern add up to."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from ocxweb.errors import OcxError
from ocxweb.fossil import diffs
from ocxweb.mirror.models import Project
from ocxweb.protocol.words import Outcome, State
from runs.models import Run

from .models import Comparison, caused_by

PASSED, FAILED, UNCHANGED, UNJUDGED, PENDING = "passed", "failed", "unchanged", "unjudged", "pending"


@dataclass(frozen=True)
class Attempt:
    comparison: Comparison
    run: Run
    check: Run | None

    @property
    def result(self) -> str | None:
        return (self.run.ended or {}).get("result")

    @property
    def verdict(self) -> str:
        """An attempt is not blamed for a node that was lost, or for a check that could not run."""
        if self.run.state != State.ENDED or (self.result and not (self.check and self.check.outcome)):
            return PENDING
        if self.check:
            return {Outcome.SUCCEEDED.value: PASSED, Outcome.FAILED.value: FAILED}.get(self.check.outcome, UNJUDGED)
        return UNCHANGED if self.run.started and self.run.outcome != Outcome.LOST else UNJUDGED

    @property
    def seconds(self) -> float | None:
        return (self.run.ended or {}).get("seconds")

    @property
    def usage(self) -> dict[str, float]:
        return dict((self.run.ended or {}).get("usage") or {})

    @property
    def size(self) -> tuple[int, int, int] | None:
        """Files, lines added and lines removed."""
        try:
            return _size(self.comparison.project, self.run.started["checkin"], self.result) if self.result else None
        except OcxError:
            return None


@lru_cache(4096)
def _size(project: Project, old: str, new: str) -> tuple[int, int, int]:
    with project.open() as repository:
        changes = diffs.between(repository, old, new, most_lines=100_000)
    signs = [line[:1] for change in changes for line in change.lines]
    return len(changes), signs.count("+"), signs.count("-")


def of(comparisons: Iterable[Comparison]) -> list[Attempt]:
    """They must be of one project."""
    found, rest = [], iter(comparisons)
    while batch := {each.hash: each for each in islice(rest, 200)}:
        project = next(iter(batch.values())).project_id
        runs = list(caused_by(project, list(batch)).filter(shunned=False).select_related("project"))
        checks = {check.cause: check for check in caused_by(project, [run.hash for run in runs])}
        found += [Attempt(batch[run.cause], run, checks.get(run.hash)) for run in runs]
    return found


@dataclass(frozen=True)
class Score:
    pattern: str
    tasks: int
    attempts: int
    passed: int
    seconds: float
    """The median."""
    cost: float | None
    """The mean of those that report one."""

    @property
    def rate(self) -> float:
        return self.passed / self.attempts


def scores(attempts: list[Attempt]) -> list[Score]:
    """The best first."""
    by_pattern = defaultdict(list)
    for attempt in attempts:
        if attempt.verdict in (PASSED, FAILED, UNCHANGED):
            by_pattern[attempt.run.pattern].append(attempt)
    found = []
    for pattern, theirs in by_pattern.items():
        costs = [each.usage["cost"] for each in theirs if "cost" in each.usage]
        found.append(
            Score(
                pattern=pattern,
                tasks=len({each.comparison.task for each in theirs}),
                attempts=len(theirs),
                passed=sum(each.verdict == PASSED for each in theirs),
                seconds=statistics.median(each.seconds or 0 for each in theirs),
                cost=statistics.fmean(costs) if costs else None,
            )
        )
    return sorted(found, key=lambda score: (-score.rate, score.seconds))
