"""Keep forks of this process alive. They share what it has imported, which saves a third of OCX's memory."""

import ctypes
import gc
import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path

_SET_DEATH_SIGNAL = 1
_STEADY_SECONDS = 10
_HEEDED = {signal.SIGCHLD, signal.SIGTERM}


def die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def branch(stops: dict[str, signal.Signals]) -> str:
    """Returns only in a fork, with its name. SIGTERM ends each with its own signal. Call it before any thread."""
    parent, failures = os.getpid(), Counter[str]()
    due = dict.fromkeys(stops, 0.0)
    running: dict[int, tuple[str, float]] = {}
    signal.pthread_sigmask(signal.SIG_BLOCK, _HEEDED)
    gc.freeze()  # a fork's collector would otherwise touch, and so copy, every page
    while True:
        for name in [name for name, at in due.items() if at <= time.monotonic()]:
            if not (pid := os.fork()):
                die_with(parent)
                Path("/proc/self/comm").write_text(f"ocx {name}")
                signal.pthread_sigmask(signal.SIG_UNBLOCK, _HEEDED)
                return name
            running[pid] = name, time.monotonic()
            del due[name]
        heard = signal.sigtimedwait(_HEEDED, 0.1 if due else 3600)
        if heard and heard.si_signo == signal.SIGTERM:
            _stop(running, stops, 0)
        while running and (dead := os.waitpid(-1, os.WNOHANG))[0]:
            (name, since), code = running.pop(dead[0]), os.waitstatus_to_exitcode(dead[1])
            was_steady = time.monotonic() - since > _STEADY_SECONDS
            if code > 0 and not was_steady and name not in failures:
                _stop(running, stops, code)  # it does not start at all, and the supervisor must know
            failures[name] = 1 if was_steady else failures[name] + 1
            print(f"The part {name} ended ({code}). Restarting it.", file=sys.stderr)
            due[name] = time.monotonic() + min(0.5 * (failures[name] - 1), 5)


def _stop(running: dict[int, tuple[str, float]], stops: dict[str, signal.Signals], code: int) -> None:
    for pid, (name, _) in running.items():
        os.kill(pid, stops[name])
    for pid in running:
        os.waitpid(pid, 0)
    os._exit(code)  # taking Django's modules apart would only copy them
