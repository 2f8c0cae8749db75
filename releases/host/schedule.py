"""Start the commands in a served release's `schedule`. Times are in UTC."""

from datetime import UTC, datetime
from functools import partial

from croniter import croniter

from . import logs
from .process import Process
from .program import Program
from .status import Status

_Key = tuple[str, str, str]
"""The project, the app and the line. A switch neither repeats a time nor misses one."""


class Schedule:
    def __init__(self) -> None:
        self._due: dict[_Key, datetime] = {}
        self._last: dict[_Key, Process] = {}

    def start_due(self, served: list[Program], now: datetime | None = None) -> None:
        now = now or datetime.now(UTC)
        lines = {(*each.spec.app_key, line): each for each in served for line in each.spec.settings.schedule}
        self._due = {key: self._due.get(key) or _next(key, now) for key in lines}
        for key, program in lines.items():
            if self._due[key] <= now and program.can_run_commands:
                self._due[key] = _next(key, now)
                self._start(key, program)
            elif not any(each.name == key[2] for each in program.status.processes):
                program.status.report(key[2], "waiting", self._next_time(key))

    def _start(self, key: _Key, program: Program) -> None:
        line = key[2]
        if key in self._last and not self._last[key].over.is_set():
            logs.note(program.spec, f"The command of {line} is still running, so it is not started again now.")
            return
        program.status.report(line, "running")
        ended = partial(self._ended, key, program.status)
        self._last[key] = program.start_command(f"schedule({line})", program.spec.settings.schedule[line], ended)

    def _ended(self, key: _Key, status: Status, process: Process) -> None:
        state = "waiting" if process.succeeded or process.stop_note else "failing"
        status.report(key[2], state, f"Last time: {process.cause} {self._next_time(key)}")

    def _next_time(self, key: _Key) -> str:
        return f"It is next due on {due:%Y-%m-%d at %H:%M} UTC." if (due := self._due.get(key)) else ""


def _next(key: _Key, after: datetime) -> datetime:
    return croniter(key[2], after).get_next(datetime)
