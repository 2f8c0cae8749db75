"""Keep child processes alive, and end them all."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from ocxlib import OCX_COMMAND
from ocxlib.processes import Stream, spawn

from .forked_command import ForkedCommand
from .services import PROXY, Service

_SET_CHILD_SUBREAPER = 36
_STOP_SECONDS, _STABLE_SECONDS = 20, 10
_Process = subprocess.Popen[bytes] | ForkedCommand


@dataclass
class _Child:
    service: Service
    process: _Process | None = None
    since: float = 0
    """When it started or, while it is down, when it may start again."""
    failures: int = 0
    """In a row."""

    def ended(self, code: int) -> None:
        self.failures = 1 if time.monotonic() - self.since > _STABLE_SECONDS else self.failures + 1
        self.process, self.since = None, time.monotonic() + min(0.5 * (self.failures - 1), 5)
        print(f"The service {self.service.name} ended ({code}). Restarting it.", file=sys.stderr)


class Supervisor:
    def __init__(self) -> None:
        self._children: list[_Child] = []
        self._steps: list[subprocess.Popen[bytes]] = []
        # Fossil leaves detached processes for up to a minute. This makes them our children.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def add(self, services: list[Service]) -> None:
        self._children += map(_Child, services)

    def replace(self, service: Service) -> None:
        """Starts it afresh, if its command has changed."""
        child = next((each for each in self._children if each.service.name == service.name), None)
        if not child:
            self.add([service])
        elif child.service.command != service.command:
            if child.process:
                _kill_group(child.process)
                child.process.wait()
            child.service, child.process, child.since = service, None, 0

    def run_once(self, command: list[str], env: dict[str, str], *streams: Stream) -> "subprocess.Popen[bytes]":
        self._steps = [step for step in self._steps if step.returncode is None]
        self._steps.append(spawn(command, os.environ | env, *streams))
        return self._steps[-1]

    def failing(self) -> list[str]:
        return [child.service.name for child in self._children if child.failures >= 4]

    def restart_ended(self) -> None:
        self._reap()
        for child in self._children:
            if child.process and child.process.returncode is not None:
                _kill_group(child.process)
                child.ended(child.process.returncode)
            if not child.process and time.monotonic() >= child.since:
                child.process, child.since = _start(child.service), time.monotonic()

    def remove(self, which: Callable[[Service], bool]) -> None:
        """Ends these services for good."""
        removed = {each.process: each.service for each in self._children if each.process and which(each.service)}
        self._children = [each for each in self._children if not which(each.service)]
        for process, service in removed.items():
            process.send_signal(service.stop)
        for process in removed:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            _kill_group(process)
            process.wait()

    def stop(self) -> None:
        self.remove(lambda service: service.name == "node")  # first, because it reports through the others
        self.remove(lambda _: True)
        while left := psutil.Process().children(recursive=True):
            for straggler in left:
                with suppress(psutil.Error):
                    straggler.kill()
            time.sleep(0.01)
            self._reap()

    def _reap(self) -> None:
        ours = {each.pid: each for each in (*self._steps, *(child.process for child in self._children)) if each}
        with suppress(ChildProcessError):
            while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if dead.si_pid in ours and ours[dead.si_pid].returncode is None:
                    ours[dead.si_pid].wait()
                else:
                    os.waitpid(dead.si_pid, 0)


def _start(service: Service) -> _Process:
    if service.command[: len(OCX_COMMAND)] == OCX_COMMAND:  # and not another release's
        return ForkedCommand(service.command[len(OCX_COMMAND) :], service.env)
    return spawn(service.command, service.env, subprocess.DEVNULL, is_capable=service.name == PROXY)


def _kill_group(process: _Process) -> None:
    """gunicorn's worker would otherwise outlive its master."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
