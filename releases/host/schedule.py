"""Start the commands in a served release's `schedule`. Times are in UTC."""

import shlex
from datetime import UTC, datetime
from functools import partial

from ocxlib.protocol.pages import cron_times

from . import logs
from .process import Process
from .program import Program

_Key = tuple[str, str, str]
"""The project, the app and the line. A switch neither repeats a time nor misses one."""


class Schedule:
    def __init__(self) -> None:
        self._due: dict[_Key, datetime] = {}
        self._last: dict[_Key, Process] = {}
        self._programs: dict[_Key, Program] = {}
        """The served ones. A command may outlast the release that started it, and so does its failure."""

    def start_due(self, served: list[Program], now: datetime | None = None) -> None:
        now = now or datetime.now(UTC)
        before = self._programs
        lines = self._programs = {
            (*each.spec.app_key, line): each for each in served for line in each.spec.settings.schedule
        }
        self._due = {key: self._due.get(key) or _next(key, now) for key in lines}
        for key, program in lines.items():
            if self._due[key] <= now and program.can_run_commands:
                self._due[key] = _next(key, now)
                self._start(key, program)
            elif before.get(key) is not program:
                self._report(key)

    def _start(self, key: _Key, program: Program) -> None:
        line = key[2]
        if key in self._last and not self._last[key].over.is_set():
            logs.note(program.spec, f"The command of {line} is still running, so it is not started again now.")
            return
        program.status.report(line, "running", _runs(program, key))
        ended = partial(self._report, key)
        self._last[key] = program.start_command(f"schedule({line})", program.spec.settings.schedule[line], ended)

    def _report(self, key: _Key, ended: Process | None = None) -> None:
        if not (program := self._programs.get(key)):
            return
        state, detail = "waiting", self._next_time(key)
        if last := ended or self._last.get(key):
            if ended or last.over.is_set():
                state = "waiting" if last.succeeded or last.stop_note else "failing"
                detail = f"Last time: {last.cause} {detail}"
            else:
                state, detail = "running", ""
        program.status.report(key[2], state, f"{_runs(program, key)} {detail}".strip())

    def _next_time(self, key: _Key) -> str:
        return f"It is next due on {due:%Y-%m-%d at %H:%M} UTC." if (due := self._due.get(key)) else ""


def _runs(program: Program, key: _Key) -> str:
    return f"It runs: {shlex.join(program.spec.settings.schedule[key[2]])}."


def _next(key: _Key, after: datetime) -> datetime:
    return cron_times(key[2], after).get_next(datetime)
