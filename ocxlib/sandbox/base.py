"""What a container needs of bubblewrap or of an engine, and what each shows to the program."""

import resource
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import IO, Protocol

import psutil

from ocxlib.protocol.schemas import Limits

from . import cgroups, unbuffered_output
from .dialer import Dialer
from .workspace import TOOLCHAIN, Workspace

SRC, HOME, OURS, PROGRAMS = "/src", "/home/ocx", "/run/ocx", "/run/ocx/bin"
SHM_BYTES = 64 << 20
RESOLV_CONF = "nameserver 127.0.0.1\n"
PATH = "/usr/local/bin:/usr/bin:/bin"
_EXTRA_PROCESSES = 256


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    command: list[str]
    env: dict[str, str]
    limits: Limits
    hidden: Sequence[Path]
    is_logged: bool
    """Whether its standard output goes to a log, where each line should show at once."""
    has_network: bool

    def environment(self, of_image: dict[str, str]) -> dict[str, str]:
        env = {"PATH": PATH, "LANG": "C.UTF-8"} | of_image | {"HOME": HOME}
        if toolchain := self.workspace.toolchain:
            env |= toolchain.variables | {"PATH": f"{toolchain.variables['PATH']}:{env['PATH']}"}
        usual = env["PATH"]
        env |= self.env | {"PATH": Template(self.env.get("PATH", usual)).safe_substitute(PATH=usual)}
        if toolchain and f"{TOOLCHAIN}/bin" not in env["PATH"].split(":"):
            env["PATH"] = f"{toolchain.variables['PATH']}:{env['PATH']}"
        env = unbuffered_output.added_to(env, OURS) if self.is_logged else env
        return env | ({"PATH": f"{PROGRAMS}:{env['PATH']}"} if self.workspace.programs.exists() else {})

    @property
    def preloads(self) -> list[str]:
        """The first of these that the container has is its LD_PRELOAD, unless that is set."""
        return unbuffered_output.STDBUF if self.is_logged else []

    @property
    def most_processes(self) -> int:
        """Only a backstop. Were it the limit itself, the monitor could never see the limit exceeded."""
        return self.limits.processes + _EXTRA_PROCESSES

    def rlimits(self) -> dict[int, int]:
        limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: (self.limits.disk_mb + 1) << 20}
        return limits | (
            {} if cgroups.can_limit_memory_and_processes() else {resource.RLIMIT_NPROC: self.most_processes}
        )


class Sandbox(Protocol):
    """Making one raises OcxError if the job could not run."""

    own_processes: int
    groups: cgroups.Groups

    def launch(self, streams: Sequence[IO[bytes]]) -> psutil.Process | None:
        """The container's init, which holds the three streams open until it ends. The program waits for `release`."""

    def release(self) -> None: ...

    def dialer(self, init: int) -> Dialer: ...

    def finish(self) -> int | None:
        """Once init is dead: the program's exit status, if it had one."""
