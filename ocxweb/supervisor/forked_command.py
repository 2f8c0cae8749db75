"""Run an `ocx` command in a fork of the supervisor. It shares what that has imported, which a new Python would not."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Mapping
from typing import NoReturn

import click
from setproctitle import setproctitle

_SET_DEATH_SIGNAL = 1
_CAPABILITY_VERSION = 0x20080522


class ForkedCommand:
    """As `ocxlib.processes.spawn` would start it, and with the same methods as what that returns."""

    def __init__(self, arguments: list[str], env: Mapping[str, str]) -> None:
        """Call it inside a command of `ocx`, while the process has no other thread."""
        self.returncode: int | None = None
        parent = os.getpid()
        sys.stdout.flush()
        gc.freeze()  # the fork's collector would otherwise touch, and so copy, every page
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # until it has its own handlers
        self.pid = os.fork()
        if not self.pid:
            _run(parent, arguments, env)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def poll(self) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self, timeout: float = float("inf")) -> int:
        deadline = time.monotonic() + timeout
        while (code := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.01)
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


def die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def _run(parent: int, arguments: list[str], env: Mapping[str, str]) -> NoReturn:
    """It must not return into the supervisor's frames, whose clean-up would stop all the other services."""
    code = 1
    try:
        _leave_supervisor(parent)
        sys.argv = ["ocx", *arguments]
        setproctitle(" ".join(sys.argv))  # it finds the title's place by the variables, so they change afterwards
        os.environ.clear()
        os.environ.update(env)
        click.get_current_context().find_root().command.main(prog_name="ocx")
    except SystemExit as exit:
        code = exit.code if isinstance(exit.code, int) else int(exit.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _leave_supervisor(parent: int) -> None:
    os.setsid()
    if os.geteuid():  # systemd grants one for low ports, which only the proxy needs, and bubblewrap refuses any
        ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
    die_with(parent)
    for number in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), number)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for each in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_DFL)
    signal.signal(signal.SIGQUIT, lambda *_: os._exit(0))  # the web service's stop, which may come while it loads
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
