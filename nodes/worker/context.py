"""What the processes of one node share: its name, its folder and its client."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from nacl.public import PrivateKey

from nodes.wire import Source
from ocxlib import disks, paths
from ocxlib.tools.client import is_loopback, is_safe

from .client import Client
from .clones import Clone
from .flag import Flag

LIMITS_NOTE = "limits"
"""In a node's folder: which limits the kernel does not hold for it. `ocx doctor` runs in another cgroup."""


class NodeContext:
    def __init__(self, name: str, url: str, token: str) -> None:
        self.name, self._url, self._token = name, url, token
        self.folder = paths.inside(f"nodes/{name}")
        self.spool = paths.inside(f"nodes/{name}/runs")
        self.draining = Flag(self.folder / "draining")
        """The slots take no new run."""
        self.closing = Flag(self.folder / "closing")
        """The slots stop their runs."""
        self._clients: dict[int, Client] = {}

    @property
    def client(self) -> Client:
        """One for each process: a connection must not cross a fork."""
        if os.getpid() not in self._clients:
            socket = os.environ.get("OCX_NODE_SOCKET", "")  # `ocx up` spares its own node the proxy
            self._clients[os.getpid()] = Client(self._url, self._token, socket)
        return self._clients[os.getpid()]

    @property
    def clones(self) -> Path:
        return paths.inside(f"nodes/{self.name}/clones")

    def clone(self, source: Source) -> Clone:
        """From Fossil's own address, where that is one that this machine can safely use."""
        if source.url and is_safe(source.url) and (is_loopback(self._url) or not is_loopback(source.url)):
            return Clone(self.clones, source)
        relay = f"{self._url.rstrip('/')}/node/v1/fossil/{source.project}"
        return Clone(self.clones, source.model_copy(update={"url": relay}), self._token)

    def private_key(self) -> PrivateKey:
        path = self.folder / "key"
        if not path.exists():
            with suppress(FileExistsError):
                paths.write_privately(path, bytes(PrivateKey.generate()), replace=False)
        return PrivateKey(path.read_bytes())

    def disk_problem(self) -> str:
        """A node that cannot write would take run after run from the others, only to refuse or lose each."""
        paths.require_data()
        for folder in (self.spool, paths.scratch()):
            if disks.is_full(folder):
                return f"The disk of {folder} is full, so it takes no run. Make room there."
            if not os.access(folder, os.W_OK) and folder.exists():
                return f"{folder} cannot be written, so it takes no run. Make it and its disk writable."
        return ""

    def takes_runs(self) -> bool:
        return not self.draining.is_set() and not self.disk_problem()

    def close(self, why: str) -> None:
        """Stops its runs, and ends the node."""
        self.draining.set()
        self.closing.set(why)
        os.kill(os.getpid(), signal.SIGTERM)

    def variables(self) -> dict[str, str]:
        return {"OCX_NODE": self.name, "OCX_URL": self._url, "OCX_TOKEN": self._token}

    @classmethod
    def from_variables(cls) -> "NodeContext":
        return cls(*(os.environ[name] for name in ("OCX_NODE", "OCX_URL", "OCX_TOKEN")))
