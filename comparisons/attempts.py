"""Each attempt with its check, and what the attempts of a pattern add up to."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from core.mirror.models import Project
from ocxlib.diffs import files
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from ocxlib.protocol.messages import Protect
from runs.models import Run

from . import verdicts
from .models import Comparison, caused_by
from .verdicts import FAILED, PASSED, UNCHANGED


@dataclass(frozen=True)
class Attempt:
    comparison: Comparison
    run: Run
    check: Run | None
    baseline: Run | None
    """The run of the check on the original check-in."""

    @property
    def result(self) -> str | None:
        return (self.run.ended or {}).get("result")

    @property
    def judgement(self) -> verdicts.Verdict:
        return verdicts.of(self.run, self.check, self.baseline, guard=self.comparison.guards)

    @property
    def verdict(self) -> str:
        return self.judgement.word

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

    @property
    def unchecked(self) -> list[str]:
        """The protected files that it changed. Its check did not see those changes, and a merge brings them.

        Raises OcxError if a check-in cannot be read.
        """
        if not (self.result and self.check and "protect" in self.check.request):
            return []
        protect = Protect.read(self.check.request["protect"])
        with self.run.project.open() as repository:
            old, new = (
                {(file.path, file.hash, file.plain_mode) for file in checkins.files(repository, checkin)}
                for checkin in (protect.checkin, self.result)
            )
        return sorted({path for path, _, _ in old ^ new if protect.covers(path)})


@lru_cache(4096)
def _size(project: Project, old: str, new: str) -> tuple[int, int, int]:
    with project.open() as repository:
        changes = files.between(repository, old, new)
        added = removed = 0
        for change in changes:
            change.load(repository)
            if not change.is_binary:
                added, removed = added + change.count("+"), removed + change.count("-")
    return len(changes), added, removed


def of(comparisons: Iterable[Comparison]) -> list[Attempt]:
    """They must be of one project."""
    found, rest = [], iter(comparisons)
    while batch := {each.hash: each for each in islice(rest, 200)}:
        project = next(iter(batch.values())).project_id
        runs = list(caused_by(project, list(batch)).filter(shunned=False).select_related("project"))
        checks = {check.cause: check for check in caused_by(project, [run.hash for run in runs])}
        baselines = {run.cause: run for run in runs if "attempt" not in run.request}
        found += [
            Attempt(batch[run.cause], run, checks.get(run.hash), baselines.get(run.cause))
            for run in runs
            if "attempt" in run.request
        ]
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
    tokens: float | None
    """The mean of the measured attempts, or if there is none, of those that report any. The two do not mix."""
    is_measured: bool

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
        measured = [each.usage for each in theirs if each.usage.get("measured")]
        counted = measured or [each.usage for each in theirs if each.usage.keys() & {"input_tokens", "output_tokens"}]
        tokens = [usage.get("input_tokens", 0) + usage.get("output_tokens", 0) for usage in counted]
        found.append(
            Score(
                pattern=pattern,
                tasks=len({each.comparison.task for each in theirs}),
                attempts=len(theirs),
                passed=sum(each.verdict == PASSED for each in theirs),
                seconds=statistics.median(each.seconds or 0 for each in theirs),
                cost=statistics.fmean(costs) if costs else None,
                tokens=statistics.fmean(tokens) if tokens else None,
                is_measured=bool(measured),
            )
        )
    return sorted(found, key=lambda score: (-score.rate, score.seconds))
