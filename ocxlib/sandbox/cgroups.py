"""Limits for a whole process tree, in version 1 cgroups beneath the node's own."""

import os
import signal
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from ocxlib.protocol.schemas import Limits

_CONTROLLERS = ("memory", "pids", "cpu")
_CPU_PERIOD = 100_000


@cache
def parents() -> dict[str, Path]:
    """The node's own group for each controller in which it may make one."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in set(controllers.split(",")).intersection(_CONTROLLERS):
            own = Path(f"/sys/fs/cgroup/{controller}{path}")
            if (own / "tasks").exists() and os.access(own, os.W_OK):
                found[controller] = own
    return found


def can_limit_memory_and_processes() -> bool:
    return {"memory", "pids"} <= parents().keys()


class Groups:
    def __init__(self, name: str) -> None:
        self._paths = {controller: parent / f"ocx-{name}" for controller, parent in parents().items()}

    def create(self, limits: Limits, own_processes: int) -> list[Path]:
        """Returns the files that a thread joins by."""
        values: dict[str, dict[str, int]] = {}
        if can_limit_memory_and_processes():
            memory = limits.memory_mb << 20
            values["memory"] = {"memory.limit_in_bytes": memory, "memory.memsw.limit_in_bytes": memory}
            values["pids"] = {"pids.max": limits.processes + own_processes}
        if limits.cpus:
            values["cpu"] = {"cpu.cfs_period_us": _CPU_PERIOD, "cpu.cfs_quota_us": round(limits.cpus * _CPU_PERIOD)}
        for controller, files in values.items():
            self._paths[controller].mkdir()
            for name, value in files.items():
                # Only a kernel that accounts for swap has the memsw files.
                if "memsw" not in name or (self._paths[controller] / name).exists():
                    (self._paths[controller] / name).write_text(str(value))
        return [self._paths[controller] / "tasks" for controller in values]

    def exceeded_limit(self) -> str | None:
        """Goes by the counters: a shell whose child was killed may still exit with 0."""
        if self._counter("memory", "memory.oom_control", "oom_kill"):
            return "memory_mb"
        return "processes" if self._counter("pids", "pids.events", "max") else None

    def peak_memory(self) -> int:
        return int((self._paths["memory"] / "memory.max_usage_in_bytes").read_text())

    def _counter(self, controller: str, file: str, name: str) -> int:
        lines = (self._paths[controller] / file).read_text().splitlines()
        return int(dict(line.split() for line in lines).get(name, 0))

    def remove(self) -> None:
        """Ends whatever is still inside."""
        deadline = time.monotonic() + 10
        for path in self._paths.values():
            while path.exists():
                try:
                    path.rmdir()
                except OSError:
                    if time.monotonic() > deadline:
                        raise
                    for pid in (path / "cgroup.procs").read_text().split():
                        with suppress(ProcessLookupError):
                            os.kill(int(pid), signal.SIGKILL)
                    time.sleep(0.002)
