"""Each attempt with its check, and what the attempts of a pattern add up to."""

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
