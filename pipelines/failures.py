"""A job's failed tests, and how each stands against the main branch."""

from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

from django.db.models import Exists, OuterRef

from core.mirror import sealed_files
from core.mirror.models import Checkin
from ocxlib.errors import suppress_lasting
from ocxlib.fossil import checkins
from ocxlib.protocol.reports import Failure, Failures
from runs.models import Run

COMPARED_RUNS = 20


class Standing(StrEnum):
    NEW = "new"
    FLAKY = "flaky"
    KNOWN = "also failing"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Failed:
    failure: Failure
    standing: Standing


def of(job: Run) -> list[Failed]:
    """The new ones first. The caller has checked that its output may be read."""
    if not (failures := _listed(job)):
        return []
    same_job = Run.objects.filter(project=job.project, pattern=job.pattern, job=job.job, ended__has_key="tests")
    others = same_job.exclude(pk=job.pk).select_related("project").defer("plan").order_by("-position")
    with job.project.open() as repository:
        main = checkins.main_branch(repository)
    by_people = Checkin.objects.filter(artifact__project=job.project, branch=main, run="")
    on_main = others.filter(Exists(by_people.filter(artifact__hash=OuterRef("checkin"))), position__lt=job.position)
    history = _results(list(on_main[:COMPARED_RUNS])[::-1])
    repeats = _results([run for run in others[: 10 * COMPARED_RUNS] if run.checkin == job.checkin])
    found = [Failed(each, _standing(each.test, history, repeats)) for each in failures]
    return sorted(found, key=lambda each: list(Standing).index(each.standing))


def _listed(job: Run) -> list[Failure]:
    if name := (job.ended or {}).get("tests", {}).get("failures"):
        with suppress(ValueError), suppress_lasting():  # it was shunned
            return Failures.model_validate_json(sealed_files.read(job.project, name)).failures
    return []


def _results(runs: list[Run]) -> list[tuple[str, set[str]]]:
    """Each run's check-in and failed tests. One that does not name them all, or ran none, says nothing."""
    lists = [(run, _listed(run), run.ended["tests"]) for run in runs]
    return [
        (run.checkin, {each.test for each in failures})
        for run, failures, counts in lists
        if len(failures) == counts["failed"] and counts["passed"]
    ]


def _standing(test: str, history: list[tuple[str, set[str]]], repeats: list[tuple[str, set[str]]]) -> Standing:
    """Breaking and being mended once is no flakiness. Two results for one check-in are, and so is a third break."""
    failed_on = {checkin for checkin, failed in history if test in failed}
    recoveries = sum(test in before and test not in after for (_, before), (_, after) in pairwise(history))
    had_both = any(checkin in failed_on and test not in failed for checkin, failed in history)
    if had_both or recoveries > 1 or any(test not in failed for _, failed in repeats):
        return Standing.FLAKY
    if not history:
        return Standing.UNKNOWN
    return Standing.KNOWN if test in history[-1][1] else Standing.NEW
