"""Where each pattern lies in the plot of pass rate against time. Time is on a logarithmic axis."""

import math
from typing import Any

from django.utils.text import Truncator

from .scores import Score

LEFT, RIGHT, TOP, BOTTOM = 48, 500, 16, 216
_LINE, _CHARACTER = 15, 7
_TICKS = {0.01: "10 ms", 0.1: "0.1 s", 1: "1 s", 10: "10 s", 60: "1 min", 600: "10 min", 3600: "1 h", 86400: "1 d"}


def layout(scores: list[Score]) -> dict[str, Any]:
    times = [min(max(score.seconds, 0.011), 86000) for score in scores]
    low, high = max(each for each in _TICKS if each < min(times)), min(each for each in _TICKS if each > max(times))

    def across(seconds: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * math.log(seconds / low) / math.log(high / low))

    def down(rate: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * rate)

    points: list[dict[str, Any]] = []
    for score, seconds in zip(scores, times, strict=True):
        x, y = across(seconds), down(score.rate)
        label = f"{Truncator(score.pattern).chars(24)}, {score.passed} of {score.attempts}"
        width, step = _CHARACTER * len(label), -_LINE if score.rate < 0.5 else _LINE
        left, line = x + 9 if x + 9 + width < RIGHT else x - 9 - width, y + 4 + (step if score.rate in (0, 1) else 0)
        while any(
            abs(each["line"] - line) < _LINE and each["left"] < left + width and left < each["right"] for each in points
        ):
            line += step
        points.append({"x": x, "y": y, "label": label, "line": line, "left": left, "right": left + width})
    return {
        "points": points,
        "columns": [(across(each), text) for each, text in _TICKS.items() if low <= each <= high],
        "rows": [(down(rate / 100), f"{rate}%") for rate in range(0, 101, 25)],
        "left": LEFT,
        "right": RIGHT,
    }
