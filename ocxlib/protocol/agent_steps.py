"""Read an agent's stream of JSON lines as steps, by the rules in its pattern's `answer.steps`."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import model_validator

from .json_paths import Where, as_text, at, fits
from .schemas import StrictSchema, Text

MOST_STEPS = 500
_MOST_JOINED = 1 << 20


class Rule(StrictSchema):
    """All but `where`, `failed` and `joins` are paths."""

    where: Where = {}
    each: Text | None = None
    """Of a list. The rule is tried on each of its members, which is then at the path `each`."""
    said: Text | None = None
    joins: bool = False
    """What is said comes in pieces."""
    tool: Text | None = None
    input: Text | None = None
    old: Text | None = None
    new: Text | None = None
    id: Text | None = None
    """It ties a result to its tool."""
    result: Text | None = None
    failed: Where = {}

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if sum(map(bool, (self.said, self.tool, self.result))) != 1:
            raise ValueError('needs just one of "said", "tool" and "result"')
        if self.result and not self.id:
            raise ValueError('has "result", and so needs the "id" that its tool has too')
        return self


@dataclass
class Step:
    kind: Literal["said", "tool", "printed"]
    offset: int
    """Of the line in the log on which it begins."""
    text: str
    """What was said or printed, or the tool's input."""
    is_open: bool = False
    """A later line may add to it."""
    tool: str = ""
    id: str = ""
    old: str = ""
    new: str = ""
    result: str = ""
    failed: bool = False


class Reader:
    """It keeps the last steps, and counts the others."""

    def __init__(self, rules: Sequence[Rule], offset: int = 0) -> None:
        self.rules, self.offset, self.count = rules, offset, 0
        self.steps: deque[Step] = deque(maxlen=MOST_STEPS)
        self.last_said: Step | None = None

    def add(self, line: bytes) -> Any:
        """Returns the line's object, if it is one."""
        try:
            event = json.loads(line) if line.startswith(b"{") else None
            for rule, value in self._matches(event) if event else ():
                self._apply(rule, value)
        except (ValueError, RecursionError):
            event = None
        if event is None and line.strip():
            self._join(Step("printed", self.offset, as_text(line.decode(errors="replace")), is_open=True))
        self.offset += len(line)
        return event

    def end_turn(self) -> str:
        """Returns what it said last in this turn."""
        said, self.last_said = self.last_said, None
        for step in self.steps:
            step.is_open = False
        return said.text if said else ""

    def _matches(self, event: dict[str, Any]) -> Iterator[tuple[Rule, Any]]:
        """The first rule that fits, for the object and for each member of its lists."""
        for each in dict.fromkeys(rule.each for rule in self.rules):
            members = at(event, each) if each else None
            values = [event | {"each": member} for member in members] if isinstance(members, list) else []
            rules = [rule for rule in self.rules if rule.each == each]
            for value in values if each else [event]:
                fitting = [rule for rule in rules if fits(value, rule.where)]
                having = (
                    rule for rule in fitting if at(value, rule.said or rule.tool or rule.result or "") is not None
                )
                if rule := next(having, None) or next((rule for rule in fitting if rule.result), None):
                    yield rule, value

    def _apply(self, rule: Rule, value: Any) -> None:
        def text(path: str | None) -> str:
            return as_text(at(value, path)) if path else ""

        if rule.said:
            self.last_said = self._join(Step("said", self.offset, text(rule.said), is_open=rule.joins))
        elif rule.tool:
            step = Step("tool", self.offset, text(rule.input), bool(text(rule.id)), text(rule.tool), text(rule.id))
            step.old, step.new = text(rule.old), text(rule.new)
            self._join(step)
        elif called := next((each for each in reversed(self.steps) if each.is_open and each.id == text(rule.id)), None):
            called.result, called.is_open = text(rule.result), False
            called.failed = bool(rule.failed) and fits(value, rule.failed)

    def _join(self, step: Step) -> Step:
        if self.steps and (last := self.steps[-1]).is_open and last.kind != "tool":
            if last.kind == step.kind and step.is_open and len(last.text) < _MOST_JOINED:
                last.text += step.text
                return last
            last.is_open = False
        self.steps.append(step)
        self.count += 1
        return step
