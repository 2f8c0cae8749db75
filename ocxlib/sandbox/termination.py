"""Ask a container's processes to end, in an order that leaves each of them the time to do so."""

import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from .usage_monitor import members

_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")


class Termination:
    """The container ends with its first process. A shell dies of SIGTERM at once, so it is suspended until the last."""

    def __init__(self, init: psutil.Process | None) -> None:
        self._init, everyone = init, members(init)
        self._suspended = _shell_without_trap(everyone) if everyone[1:] else None
        if self._suspended:
            _send(self._suspended, signal.SIGSTOP)  # or it would go on to its next command
        for member in members(init):
            if member != self._suspended:
                _send(member, signal.SIGTERM)

    def go_on(self) -> bool:
        """Returns whether to call it again soon."""
        if self._suspended and not any(_is_at_work(each) for each in members(self._init) if each != self._suspended):
            _send(self._suspended, signal.SIGTERM)
            _send(self._suspended, signal.SIGCONT)
            self._suspended = None
        return bool(self._suspended)


def _shell_without_trap(everyone: list[psutil.Process]) -> psutil.Process | None:
    with suppress(psutil.Error, OSError):
        first = min(everyone, key=lambda each: (each.create_time(), each.pid))
        if Path("".join(first.cmdline()[:1])).name not in _SHELLS:  # another program's helpers may wait for its end
            return None
        # A blocked signal is no trap: a shell blocks them all while it starts a program.
        handled = re.findall(rb"(?m)^Sig(?:Cgt|Ign):\s*(\w+)", Path(f"/proc/{first.pid}/status").read_bytes())
        return None if any(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in handled) else first
    return None


def _is_at_work(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


def _send(process: psutil.Process, number: signal.Signals) -> None:
    with suppress(psutil.Error):
        process.send_signal(number)
