"""Limits for a whole process tree, in cgroups of version 1 or 2 beneath OCX's own."""

import os
import signal
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from ocxlib.protocol.schemas import Limits

CONTROLLERS = ("memory", "pids", "cpu")
LEAF = "ocx.own"
"""Version 2 gives controllers only to the children of an empty group, so OCX's processes sit beside the containers."""
TOP = Path("/sys/fs/cgroup")
CPU_PERIOD = 100_000


@cache
def is_version_2() -> bool:
    return (TOP / "cgroup.controllers").exists()


def _memberships(pid: int | str = "self") -> dict[str, str]:
    """The path for each controller. That of version 2 has no name."""
    lines = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    return {controller: path for _, controllers, path in lines for controller in controllers.split(",")}


def group_of(pid: int | str = "self") -> Path:
    """In version 2."""
    return Path(f"{TOP}{_memberships(pid)['']}")


@cache
def parents() -> dict[str, Path]:
    """For each controller that OCX may use, the group in which it makes a container's."""
    if is_version_2():
        own = group_of()
        if own.name != LEAF or not os.access(own.parent, os.W_OK):
            return {}
        enabled = (own.parent / "cgroup.subtree_control").read_text().split()
        return {controller: own.parent for controller in CONTROLLERS if controller in enabled}
    groups = {name: Path(f"{TOP}/{name}{path}") for name, path in _memberships().items() if name in CONTROLLERS}
    return {name: own for name, own in groups.items() if (own / "tasks").exists() and os.access(own, os.W_OK)}


def can_limit_memory_and_processes() -> bool:
    return {"memory", "pids"} <= parents().keys()


def cpu_quota(limits: Limits) -> int:
    return round((limits.cpus or 0) * CPU_PERIOD)


def _settings(limits: Limits, own_processes: int) -> dict[str, dict[str, object]]:
    """The files to write for each controller, in order."""
    memory, quota = limits.memory_mb << 20, cpu_quota(limits)
    pids: dict[str, object] = {"pids.max": limits.processes + own_processes}
    if is_version_2():
        return {
            # With no groups of its own, a program can leave none behind that would keep this one from being removed.
            "memory": {"memory.max": memory, "memory.swap.max": 0, "cgroup.max.descendants": 0},
            "pids": pids,
            "cpu": {"cpu.max": f"{quota} {CPU_PERIOD}"},
        }
    return {
        "memory": {"memory.limit_in_bytes": memory, "memory.memsw.limit_in_bytes": memory},
        "pids": pids,
        "cpu": {"cpu.cfs_period_us": CPU_PERIOD, "cpu.cfs_quota_us": quota},
    }


class Groups:
    def __init__(self, name: str) -> None:
        self._paths = {controller: parent / f"ocx-{name}" for controller, parent in parents().items()}
        self.holds_memory_and_processes = can_limit_memory_and_processes()
        self.holds_cpus = "cpu" in self._paths
        self.entry_files: list[Path] = []
        """Those that a process with one thread joins by."""

    def create(self, limits: Limits, own_processes: int) -> None:
        wanted = ["memory", "pids"] * self.holds_memory_and_processes + ["cpu"] * bool(limits.cpus)
        folders = list(dict.fromkeys(self._paths[controller] for controller in wanted))
        for folder in folders:
            folder.mkdir()
        settings = _settings(limits, own_processes)
        for controller in wanted:
            for name, value in settings[controller].items():
                file = self._paths[controller] / name
                if not ("memsw" in name or "swap" in name) or file.exists():  # a kernel may not account for swap
                    file.write_text(str(value))
        self.entry_files = [folder / ("cgroup.procs" if is_version_2() else "tasks") for folder in folders]

    def admit(self, pid: int) -> None:
        for file in self.entry_files:
            file.write_text(str(pid))

    def exceeded_limit(self) -> str | None:
        """Goes by the counters: a shell whose child was killed may still exit with 0."""
        if self._counter("memory", "memory.events" if is_version_2() else "memory.oom_control", "oom_kill"):
            return "memory_mb"
        return "processes" if self._counter("pids", "pids.events", "max") else None

    def pids(self) -> list[int]:
        return list(map(int, self._read("pids", "cgroup.procs").split()))

    def peak_memory(self) -> int:
        """Zero in version 2 before Linux 5.19, which does not record it."""
        with suppress(FileNotFoundError):
            return int(self._read("memory", "memory.peak" if is_version_2() else "memory.max_usage_in_bytes") or 0)
        return 0

    def _counter(self, controller: str, file: str, name: str) -> int:
        return int(dict(line.split() for line in self._read(controller, file).splitlines()).get(name, 0))

    def _read(self, controller: str, file: str) -> str:
        return (self._paths[controller] / file).read_text()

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
