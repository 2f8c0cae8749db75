"""What the processes of one node share: its name, its folder and its way to the server."""

import os
from pathlib import Path

from ocxweb import folders

from .client import Client
from .clones import Clone
from .wire import Source


class Station:
    def __init__(self, name: str, url: str, token: str) -> None:
        self.name, self._url, self._token = name, url, token
        self.folder = folders.inside(f"nodes/{name}")
        self.records = folders.inside(f"nodes/{name}/runs")
        self.draining: Path = self.folder / "draining"
        """While this file exists, the slots take no new run."""
        self.closing: Path = self.folder / "closing"
        """While this file exists, the slots stop their runs."""
        self._clients: dict[int, Client] = {}

    @property
    def client(self) -> Client:
        """One for each process: a connection must not cross a fork."""
        if os.getpid() not in self._clients:
            self._clients[os.getpid()] = Client(self._url, self._token)
        return self._clients[os.getpid()]

    def clone(self, source: Source) -> Clone:
        return Clone(folders.inside(f"nodes/{self.name}/clones"), source)
