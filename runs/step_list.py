"""An agent's stream as the steps on its run's page."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from django.template.loader import render_to_string
from django.utils.safestring import SafeString, mark_safe

from ocxlib.diffs import hunks
from ocxlib.errors import OcxError
from ocxlib.protocol import agent_steps, terminal
from ocxlib.protocol.constants import State
from ocxlib.protocol.json_paths import as_text
from ocxlib.protocol.strict_json import nests_too_deep

from . import logs
from .models import Run

_WINDOW_BYTES = 4 << 20
_CHARACTERS = 6000
_TITLE_CHARACTERS = 160


@dataclass(frozen=True)
class Shown:
    step: agent_steps.Step
    title: str
    text: str
    result: str
    edit: list[tuple[str, str]]
    """Each line's sign and text."""
    status: str


def html(run: Run) -> SafeString | None:
    """None unless its pattern says how to read its stream."""
    if run.started and run.plan and run.planned.answer and run.planned.answer.steps:
        with suppress(OcxError), logs.open_log(run) as log:  # the raw log says why it cannot be read
            return _html(run, log.seek(0, 2), run.state == State.ENDED)
    return None


@lru_cache(16)  # every watcher asks each second
def _html(run: Run, size: int, is_over: bool) -> SafeString:
    with logs.open_log(run) as log:
        start = log.seek(max(size - _WINDOW_BYTES, 0))
        lines = hunks.split_lines(log.read(size - start))
    start += len(lines.pop(0)) if start and lines else 0
    if lines and not (is_over or lines[-1].endswith(b"\n")):
        lines.pop()
    reader = agent_steps.Reader(run.planned.answer.steps if run.planned.answer else [], start)
    for line in lines:
        reader.add(line)
    context = {
        "steps": [_shown(step, is_over) for step in reader.steps if step.kind == "tool" or step.text.strip()],
        "is_cut": bool(start) or reader.count > len(reader.steps),
        "is_over": is_over,
    }
    return mark_safe(render_to_string("runs/_steps.html", context))


def _shown(step: agent_steps.Step, is_over: bool) -> Shown:
    text, (result, is_ok) = _readable(step.text)[0] if step.tool else step.text, _readable(step.result)
    title = " ".join(terminal.plain(text[:_CHARACTERS]).split())
    old, new = (_cut(each).encode() for each in (step.old, step.new))
    lines = [line for hunk in hunks.between(old, new, all_lines=True) for line in hunk.lines]
    unanswered = ("stopped" if is_over else "running") if step.tool and step.is_open else ""
    return Shown(
        step,
        title[:_TITLE_CHARACTERS],
        _cut(text) if not step.tool or title[:_TITLE_CHARACTERS] != text.strip() else "",
        _cut(result),
        [(line.sign, line.content.decode().rstrip("\r\n")) for line in lines],
        "failed" if step.failed or not is_ok else unanswered,
    )


def _readable(text: str) -> tuple[str, bool]:
    """An object becomes a line for each key. OCX's own tools say in `ok` whether all went well."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict) and not nests_too_deep(fields):
            shown = (f"{name}: {as_text([value])}" for name, value in fields.items() if value is not None)
            return as_text(list(shown)), fields.get("ok") is not False
    return text, True


def _cut(text: str) -> str:
    if len(text) > _CHARACTERS:
        half = _CHARACTERS // 2
        text = f"{text[:half]}\n[{len(text) - _CHARACTERS:,} characters are only in the raw log.]\n{text[-half:]}"
    return terminal.plain(text).strip("\n")
