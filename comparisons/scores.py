"""What the attempts of each pattern add up to, and whether that tells the patterns apart."""

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Self

from ocxlib.protocol import post_text

from .attempts import Attempt
from .verdicts import FAILED, PASSED, UNCHANGED

_Z = statistics.NormalDist().inv_cdf(0.975)
_DECIMALS = {"low": 3, "high": 3, "seconds": 3, "cost": 6, "cost_per_pass": 6, "tokens": 1, "tokens_per_pass": 1}


@dataclass(frozen=True)
class Score:
    pattern: str
    tasks: int
    attempts: int
    passed: int
    low: float
    high: float
    """With `low`, the pass rate's 95% interval."""
    seconds: float
    """The median."""
    cost: float | None
    """The mean of those that report one."""
    cost_per_pass: float | None
    """Of all its attempts, the failed ones too. None unless each reports a cost."""
    tokens: float | None
    """The mean of the measured attempts, or if there is none, of those that report any. The two do not mix."""
    tokens_per_pass: float | None
    source: str
    """Of the tokens: measured, reported, or partly measured if some answers stated no usage."""

    @property
    def rate(self) -> float:
        return self.passed / self.attempts

    def rounded(self) -> Self:
        """For a reader. Patterns are compared by the exact figures."""
        figures = {name: value for name in _DECIMALS if (value := getattr(self, name)) is not None}
        return replace(self, **{name: round(value, _DECIMALS[name]) for name, value in figures.items()})


def interval(rate: float, tries: float) -> tuple[float, float]:
    """Wilson's, which also holds for few tries, and for none or all passed."""
    middle = rate + _Z**2 / (2 * tries)
    half = _Z * math.sqrt(rate * (1 - rate) / tries + (_Z / (2 * tries)) ** 2)
    low, high = ((middle + sign * half) / (1 + _Z**2 / tries) for sign in (-1, 1))
    return max(low, 0), min(high, 1)


def _judged(attempts: list[Attempt]) -> dict[str, list[Attempt]]:
    by_pattern = defaultdict(list)
    for attempt in attempts:
        if attempt.verdict in (PASSED, FAILED, UNCHANGED):
            by_pattern[attempt.run.pattern].append(attempt)
    return by_pattern


def _score(pattern: str, theirs: list[Attempt], *, across_tasks: bool) -> Score:
    passed, per_task = sum(each.verdict == PASSED for each in theirs), Counter(each.comparison.task for each in theirs)
    costs = [each.usage["cost"] for each in theirs if "cost" in each.usage]
    measured = [each.usage for each in theirs if each.usage.get("measured")]
    counted = measured or [each.usage for each in theirs if each.usage.keys() & {"input_tokens", "output_tokens"}]
    tokens = [usage.get("input_tokens", 0) + usage.get("output_tokens", 0) for usage in counted]
    has_gaps = any(usage.get("unmeasured") for usage in measured)
    # Repeating a task tells little about the next task, so across tasks each counts as one try (Kish's formula).
    tries = len(theirs) ** 2 / sum(count**2 for count in per_task.values()) if across_tasks else len(theirs)
    low, high = interval(passed / len(theirs), tries)

    def per_pass(figures: list[float]) -> float | None:
        return sum(figures) / passed if passed and len(figures) == len(theirs) else None

    return Score(
        pattern=pattern,
        tasks=len(per_task),
        attempts=len(theirs),
        passed=passed,
        low=low,
        high=high,
        seconds=statistics.median(each.seconds or 0 for each in theirs),
        cost=statistics.fmean(costs) if costs else None,
        cost_per_pass=per_pass(costs),
        tokens=statistics.fmean(tokens) if tokens else None,
        tokens_per_pass=per_pass(tokens),
        source="reported" if not measured else "partly measured" if has_gaps else "measured",
    )


def of(attempts: list[Attempt]) -> list[Score]:
    """The best first."""
    judged = _judged(attempts)
    across_tasks = len({each.comparison.task for theirs in judged.values() for each in theirs}) > 1
    found = (_score(pattern, theirs, across_tasks=across_tasks) for pattern, theirs in judged.items())
    return sorted(found, key=lambda score: (-score.rate, score.seconds))


def summary(attempts: list[Attempt]) -> str:
    """It calls a pattern better only if the intervals are apart, and both had the same tasks."""
    if not (scores := of(attempts)):
        return ""
    best, *rest = scores
    if not best.passed:
        return "No attempt has passed."
    first = f"{best.pattern} passed {best.passed} of {best.attempts}"
    if not rest:
        return f"{first}."
    tasks = {frozenset(each.comparison.task for each in theirs) for theirs in _judged(attempts).values()}
    if len(tasks) > 1:
        return f"{first}. The patterns were judged on different tasks, so their rates cannot be compared."
    if close := [each.pattern for each in rest if each.high >= best.low]:
        return f"{first}. That is too few to tell it from {post_text.listed(close, 5)}: their intervals overlap."
    return f"{first}, and is clearly ahead of {post_text.listed([each.pattern for each in rest], 5)}."
