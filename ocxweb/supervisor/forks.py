"""Keep forks of this process alive. They share what it has imported, which saves a third of OCX's memory."""

import ctypes
import gc
import os
import signal

from setproctitle import setproctitle

from .restarts import Restarts

_SET_DEATH_SIGNAL = 1
_SIGNALS = {signal.SIGCHLD, signal.SIGTERM}


def die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def supervise(stops: dict[str, signal.Signals]) -> str:
    """Returns only in a fork, with its name. SIGTERM ends each with its own signal. Call it before any thread."""
    parent, down = os.getpid(), list(map(Restarts, stops))
    running: dict[int, Restarts] = {}
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    gc.freeze()  # a fork's collector would otherwise touch, and so copy, every page
    while True:
        for service in [each for each in down if each.is_due]:
            if not (pid := os.fork()):
                die_with(parent)
                setproctitle(f"ocx {service.name}")
                signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
                return service.name
            down.remove(service)
            service.started()
            running[pid] = service
        received = signal.sigtimedwait(_SIGNALS, 0.1 if down else 3600)
        if received and received.si_signo == signal.SIGTERM:
            _stop(running, stops, 0)
        while running and (dead := os.waitpid(-1, os.WNOHANG))[0]:
            service, code = running.pop(dead[0]), os.waitstatus_to_exitcode(dead[1])
            if code > 0 and not service.is_stable and not service.failures:
                _stop(running, stops, code)  # it does not start at all, and the supervisor must know
            service.ended(code)
            down.append(service)


def _stop(running: dict[int, Restarts], stops: dict[str, signal.Signals], code: int) -> None:
    for pid, service in running.items():
        os.kill(pid, stops[service.name])
    for pid in running:
        os.waitpid(pid, 0)
    os._exit(code)  # taking Django's modules apart would only copy them
