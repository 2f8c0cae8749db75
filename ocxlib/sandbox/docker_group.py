"""The version 2 cgroup that Docker makes for a container. Docker sets its limits, and OCX reads its counters.

The container cannot join a group of OCX's: only root may move it, and systemd would then stop it.
"""

from contextlib import suppress

from ocxlib.errors import OcxError
from ocxlib.protocol.schemas import Limits

from . import cgroups
from .engines import Engine

_LEAST_MB = 6


class DockerGroup(cgroups.Groups):
    def __init__(self, engine: Engine, container: str) -> None:
        offered = (cgroups.TOP / "cgroup.controllers").read_text().split()
        self.holds_memory_and_processes = {"memory", "pids"} <= set(offered)
        self.holds_cpus = "cpu" in offered
        self._engine, self._container, self._paths = engine, container, {}
        self._options: list[str] = []
        self._last_read: dict[str, str] = {}

    def create(self, limits: Limits, own_processes: int) -> None:
        if self.holds_memory_and_processes:
            if limits.memory_mb < _LEAST_MB:
                raise OcxError(f'Docker cannot hold a "memory_mb" under {_LEAST_MB}. Raise it.')
            # One byte of swap, which is no page. runc 1.1 does not tell systemd of a zero, which a reload then lifts.
            self._options += [f"--memory={limits.memory_mb << 20}", f"--memory-swap={(limits.memory_mb << 20) + 1}"]
            self._options.append(f"--pids-limit={limits.processes + own_processes}")
        if limits.cpus:  # --cpus refuses more than the host has
            self._options += [f"--cpu-period={cgroups.CPU_PERIOD}", f"--cpu-quota={cgroups.cpu_quota(limits)}"]

    def admit(self, pid: int) -> None:
        """Not at the start, since runc needs more threads and memory than a program may be given."""
        self._paths = dict.fromkeys(cgroups.CONTROLLERS, cgroups.group_of(pid))
        if self._options:
            self._engine.run("update", *self._options, self._container)

    def exceeded_limit(self) -> str | None:
        self.peak_memory()  # so that it is known once the group has gone
        return super().exceeded_limit()

    def _read(self, controller: str, file: str) -> str:
        """Docker removes the group as soon as the container ends."""
        with suppress(OSError, KeyError):  # or it never began
            self._last_read[file] = super()._read(controller, file)
        return self._last_read.get(file, "")
