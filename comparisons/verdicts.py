"""What an attempt has earned. A pass is a change that was handed in, and that passes a check which failed before."""

from typing import NamedTuple

from ocxlib.protocol.constants import Outcome
from runs.models import Run

PASSED, FAILED, UNCHANGED, UNJUDGED, PENDING = "passed", "failed", "unchanged", "unjudged", "pending"
_OF_CHECK = {Outcome.SUCCEEDED.value: PASSED, Outcome.FAILED.value: FAILED}


class Verdict(NamedTuple):
    word: str
    why: str = ""
    """Empty where the check alone decided. It quotes neither the task nor any output."""


def needs_check(run: Run) -> bool:
    """For an attempt that has ended."""
    return "result" in run.ended and run.outcome != Outcome.STOPPED


def of(run: Run, check: Run | None, baseline: Run | None, *, guard: bool) -> Verdict:
    if not run.ended or (not check.outcome if check else needs_check(run)):
        return Verdict(PENDING)
    if not baseline and not (check and check.request.get("protect", {}).get("anywhere")):
        return _as_recorded(run, check)
    if baseline and not baseline.ended:
        return Verdict(PENDING)
    if why := why_not_judged(baseline, guard=guard):
        return Verdict(UNJUDGED, why)
    if not run.started or run.outcome not in _OF_CHECK:
        return Verdict(UNJUDGED, f"The attempt was {run.outcome}.")
    if run.outcome == Outcome.FAILED:
        anyway = ", so its change does not count, whatever the check says" if check else ""
        return Verdict(FAILED, f"{_failure(run)}{anyway}.")
    if not check:
        return Verdict(UNCHANGED)
    if check.outcome not in _OF_CHECK:
        return Verdict(UNJUDGED, f"Its check was {check.outcome}.")
    if baseline and not guard and _version(check) != _version(baseline):
        return Verdict(UNJUDGED, "The check's pattern changed after it ran on the original check-in. Compare again.")
    return Verdict(_OF_CHECK[check.outcome])


def why_not_judged(baseline: Run | None, *, guard: bool) -> str:
    """Why the check cannot tell a good attempt from a useless one, or nothing."""
    if guard or (baseline and baseline.outcome in ("", Outcome.FAILED)):
        return ""
    if baseline and baseline.outcome == Outcome.SUCCEEDED:
        return (
            "The check already passes on the original check-in, so it cannot judge the attempts. "
            "Check in a failing test, or have an admin mark the task as a guard. Then compare again."
        )
    what = baseline.outcome if baseline else "not run"
    return f"The check was {what} on the original check-in, so no one knows whether it failed there. Compare again."


def _failure(run: Run) -> str:
    if limit := run.ended.get("limit"):
        return "The attempt timed out" if limit == "seconds" else f"The attempt went over its limit {limit}"
    return f"{run.person} gave up" if run.person else "The attempt ended with an error"


def _version(run: Run) -> str | None:
    return (run.started or {}).get("pattern_version")


def _as_recorded(run: Run, check: Run | None) -> Verdict:
    """A comparison that was made and checked with no baseline keeps the verdicts that it had."""
    if check:
        return Verdict(_OF_CHECK.get(check.outcome, UNJUDGED))
    return Verdict(UNCHANGED if run.started and run.outcome != Outcome.LOST else UNJUDGED)
