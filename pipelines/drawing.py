"""Where the page draws a pipeline's jobs: a box for each key of the file, in columns, with a line for each need."""

from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import groupby

from .progress import JobState

WIDTH, _ROW, _PADDING, _ACROSS, _DOWN = 250, 32, 4, 48, 14


@dataclass(frozen=True)
class Box:
    x: int
    y: int
    states: list[JobState]

    @property
    def height(self) -> int:
        return len(self.states) * _ROW + 2 * _PADDING

    @property
    def rows(self) -> list[tuple[int, JobState]]:
        return [(_PADDING + number * _ROW, each) for number, each in enumerate(self.states)]


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    boxes: list[Box]
    lines: list[str]
    """SVG paths."""


def of(states: list[JobState]) -> Drawing:
    groups = {name: list(each) for name, each in groupby(states, lambda state: state.job.group)}
    needs = {name: each[0].job.needs for name, each in groups.items()}
    columns: dict[str, int] = {}
    earlier: dict[str, set[str]] = {}
    for name in TopologicalSorter(needs).static_order():
        columns[name] = max((columns[need] + 1 for need in needs[name]), default=0)
        earlier[name] = set(needs[name]).union(*(earlier[need] for need in needs[name]))
    # A need that follows from another gets no line, which would only pass behind the boxes between them.
    drawn = {
        name: [need for need in each if not any(need in earlier[other] for other in each)]
        for name, each in needs.items()
    }
    boxes: dict[str, Box] = {}
    bottoms: dict[int, int] = {}
    for name in sorted(groups, key=columns.__getitem__):
        top = max(bottoms.get(columns[name], 1), min((boxes[need].y for need in drawn[name]), default=1))
        boxes[name] = Box(1 + columns[name] * (WIDTH + _ACROSS), top, groups[name])
        bottoms[columns[name]] = top + boxes[name].height + _DOWN
    lines = [_line(boxes[need], boxes[name]) for name, each in drawn.items() for need in each]
    width = max(box.x for box in boxes.values()) + WIDTH + 1
    return Drawing(width, max(bottoms.values()) - _DOWN + 1, list(boxes.values()), lines)


def _line(start: Box, end: Box) -> str:
    first, last, bend = start.y + _PADDING + _ROW // 2, end.y + _PADDING + _ROW // 2, end.x - _ACROSS // 2
    return f"M{start.x + WIDTH} {first}H{end.x - _ACROSS}C{bend} {first} {bend} {last} {end.x} {last}"
