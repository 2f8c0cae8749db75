"""What the faults strike: an `ocx up` with its own node, and two more nodes. One of those has no Redis."""

import shutil
from collections import defaultdict
from contextlib import ExitStack

from tests.chaos.cable import Cable
from tests.support import wait_for
from tests.support.repo import Repo
from tests.support.stack import Stack

LEASE = 6


class GrowingRepo(Repo):
    """Reads only what is new: everyone here asks several times a second, and the posts become tens of thousands."""

    def __init__(self, path, create=True):
        super().__init__(path, create)
        self._receipt, self._so_far = 0, []

    def said(self):
        with self.repository.snapshot():
            self._so_far += super().said(self._receipt)
            self._receipt = self.repository.last_receipt()
        return list(self._so_far)


class Site(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.marks, self.scratch = folder, folder / "marks", folder / "scratch"
        self.repo = self.enter_context(GrowingRepo(folder / "repository/demo.fossil"))
        self.server = self._machine("local", folder / "server", OCX_LEASE_SECONDS=str(LEASE))
        self.nodes = {"a": self._machine("a", folder / "node"), "b": self._machine("b", folder, OCX_REDIS_URL="")}
        self.machines = {"local": self.server, **self.nodes}
        self.kills = defaultdict(list)
        """When each kind of process was killed."""
        self.cables = {name: Cable(self.server.port) for name in self.nodes}

    def _machine(self, name, disk, **env):
        machine = Stack(disk, self.repo, OCX_SCRATCH=str(self.scratch), OCX_LOG_LEVEL="info", **env)
        machine.log = self.folder / f"{name}.log"
        return self.enter_context(machine)

    def start(self):
        self.server.start()
        for name, node in self.nodes.items():
            node.env |= {"OCX_URL": self.cables[name].url, "OCX_TOKEN": self.server.ocx("node", "add", name).stdout}
            self.restart(name)
        for name, machine in self.machines.items():
            # A home that leads off the small disks, so that a program can always leave its mark.
            homes = machine.data / "homes/demo"
            for folder in (homes, self.marks / name):
                folder.mkdir(parents=True)
            (self.marks / name).chmod(0o777)
            (homes / "marks").symlink_to(self.marks / name)
            (homes / "marks.json").write_text("{}")
        wait_for(lambda: len(self.server.query("SELECT 1 FROM nodes_presence WHERE seen NOTNULL")) == 3, "three nodes")

    def restart(self, name):
        """As a service manager does for a process that has ended. Unlike `Stack.start`, it does not wait."""
        machine = self.machines[name]
        if not machine.process or machine.process.poll() is not None:
            machine.process = machine.spawn(*(("node", "up") if name in self.nodes else machine.up_arguments()))

    def records(self):
        return [path for machine in self.machines.values() for path in machine.data.glob("nodes/*/runs/*")]

    def keep_evidence(self):
        """The small disks go with their namespace."""
        for disk in ("repository", "server", "node"):
            shutil.copytree(self.folder / disk, self.folder / "kept" / disk, symlinks=True)
