"""Notice when a running container exceeds its memory, process or disk limit."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from ocxlib.protocol.schemas import Limits

from . import cgroups
from .workspace import Workspace


def enforced_by() -> str:
    return "cgroups" if cgroups.can_limit_memory_and_processes() else "polling"


class UsageMonitor:
    def __init__(self, limits: Limits, groups: cgroups.Groups, workspace: Workspace) -> None:
        self._limits, self._groups, self._workspace = limits, groups, workspace
        self._peak = self.size = 0
        self.is_held_by_kernel = groups.holds_memory_and_processes
        tops = filter(Path.exists, (workspace.root, *workspace.volumes.values()))
        self._disks = list({top.stat().st_dev: top for top in tops}.values())
        self._free, self._room = self._free_bytes(), limits.disk_mb << 20

    def memory_or_processes(self, init: psutil.Process | None) -> str | None:
        if self.is_held_by_kernel:
            return self._groups.exceeded_limit()
        tree = members(init)
        tasks = memory = 0
        for process in tree:
            with suppress(psutil.Error):
                tasks += process.num_threads()
                memory += process.memory_info().rss
        if tasks > self._limits.processes:
            return "processes"
        if memory > self._limits.memory_mb << 20:
            memory = sum(map(_proportional_size, tree))  # slower, but counts shared pages once
        self._peak = max(self._peak, memory)
        return "memory_mb" if memory > self._limits.memory_mb << 20 else None

    def disk(self, init: psutil.Process | None) -> str | None:
        self._free = self._free_bytes()
        self.size = self._workspace.size()
        self._room = (self._limits.disk_mb << 20) - self.size
        if self._room >= 0 and init:
            # Finding its members reads every process on the machine.
            pids = self._groups.pids() if self.is_held_by_kernel else [each.pid for each in members(init)]
            self._room -= _deleted_but_open(pids)
        return "disk_mb" if self._room < 0 else None

    def disk_room(self) -> int:
        """In bytes, if all that was written to its disks since the last measurement is its own. It costs no walk."""
        before, self._free = self._free, self._free_bytes()
        self._room -= sum(max(then - now, 0) for then, now in zip(before, self._free, strict=True))
        return self._room

    def _free_bytes(self) -> list[int]:
        return list(map(_free_bytes, self._disks))

    def usage(self) -> dict[str, object]:
        peak, how = (self._groups.peak_memory(), "cgroups") if self.is_held_by_kernel else (self._peak, "polling")
        return {"enforced_by": how} | ({"memory_mb": round(peak / 2**20, 1)} if peak else {})


def members(init: psutil.Process | None) -> list[psutil.Process]:
    """Every process in a container. An orphan's parent becomes the container's init, so none gets away."""
    with suppress(psutil.Error):
        return init.children(recursive=True) if init else []
    return []


def _free_bytes(folder: Path) -> int:
    with suppress(OSError):  # a volume may be removed while its program ends
        found = os.statvfs(folder)
        return found.f_bfree * found.f_frsize
    return 0


def _proportional_size(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        try:
            return process.memory_full_info().pss
        except psutil.AccessDenied:
            return process.memory_info().rss
    return 0


def _deleted_but_open(pids: list[int]) -> int:
    sizes = {}
    for pid in pids:
        for descriptor in _descriptors(pid):
            with suppress(OSError):
                found = descriptor.stat()
                if found.st_nlink == 0:
                    sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
    return sum(sizes.values())


def _descriptors(pid: int) -> list[Path]:
    with suppress(OSError):
        return list(Path(f"/proc/{pid}/fd").iterdir())
    return []
