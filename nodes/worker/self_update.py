"""Move a node to the version that its server runs, and back if it cannot reach the server from there.

At its first order the installed node becomes the launcher below. From then on each version is a child of that.
"""

import logging
import logging.config
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import IO, NoReturn

from nodes import wire
from ocxlib import archives, logs, paths, site, versions
from ocxlib.errors import OcxError
from ocxlib.processes import spawn

from .context import NodeContext

_VERSION_STATUS = "OCX_NODE_STANDING"
_ORDER, _REACHED = "follow.json", "reached"
_TRIAL_SECONDS = 60
_DOWNLOADS = "own.versions"
"""In place of a project's name, which has no dot."""

log = logging.getLogger("nodes.worker.self_update")


class SelfUpdater:
    """Runs in the node: takes the server's order, and ends the node for it."""

    def __init__(self, context: NodeContext) -> None:
        self._context, self._reached = context, False
        self._order: wire.Follow | None = None
        self._stops = 0
        self.version_status = wire.VersionStatus.model_validate_json(os.environ.get(_VERSION_STATUS, "{}"))
        self.version_status.version, self.version_status.follows = metadata.version("ocx"), wire.FOLLOWS in os.environ

    def count_stops(self) -> None:
        """It ends the node with a signal of its own. Any further one is the operator's, and means for good."""

        def counted(handle: Callable[..., object], *arguments: object) -> None:
            self._stops += 1
            handle(*arguments)

        for each in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(each)):
                signal.signal(each, partial(counted, handler))

    def on_beat(self, order: wire.Follow | None) -> None:
        """After each beat that the server has answered."""
        if not self._reached:
            self._reached = True
            (self._context.folder / _REACHED).touch()
        if order and self.version_status.follows and not self._order and not self._context.draining.is_set():
            log.info("Node %s follows its server to %s.", self._context.name, order.version)
            self._order = order
            os.kill(os.getpid(), signal.SIGTERM)

    def apply_order(self) -> None:
        """Once the node has ended."""
        if self._order and self._stops < 2 and not self._context.closing.is_set():
            paths.write_privately(self._context.folder / _ORDER, self._order.model_dump_json())
            if _VERSION_STATUS not in os.environ:
                command = [sys.executable, "-P", "-m", __name__]
                os.execve(sys.executable, command, os.environ | self._context.variables())


def fetch(version: versions.Version, download: Callable[[IO[bytes]], None]) -> None:
    digest = archives.store(_DOWNLOADS, download)
    try:
        if digest != version.archive:
            raise OcxError(f"What it fetched for {version} does not match the release's hash.")
        versions.install(_DOWNLOADS, version)
    finally:
        archives.path_of(_DOWNLOADS, digest).unlink()


class _Launcher:
    def __init__(self, context: NodeContext) -> None:
        self._context, self._running = context, versions.Version()
        self._child: subprocess.Popen[bytes] | None = None
        self._stopping = False
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
            signal.signal(each, self._pass_on)

    def _pass_on(self, number: int, _: object) -> None:
        self._stopping = True
        if not self._child or self._child.returncode is not None:
            raise SystemExit(0)
        self._child.send_signal(number)

    def run(self) -> NoReturn:
        path, code = self._context.folder / _ORDER, 0
        while path.exists() and not self._stopping:
            order = wire.Follow.model_validate_json(path.read_bytes())
            path.unlink()
            try:
                child = self._move_to(order.version)
            except OcxError as error:
                log.error("Node %s stays on %s. %s", self._context.name, self._running, error)
                child = self._start(self._running, gave_up=order.request, why=f"It stays behind. {error}"[:1000])
            code = child.wait()
        path.unlink(missing_ok=True)
        raise SystemExit(code if code >= 0 else 1)

    def _move_to(self, version: versions.Version) -> "subprocess.Popen[bytes]":
        if version.archive and not version.folder.exists():
            fetch(version, partial(self._context.client.download, version.archive))
        reached, deadline = self._context.folder / _REACHED, time.monotonic() + _TRIAL_SECONDS
        reached.unlink(missing_ok=True)
        child = self._start(version)
        while not reached.exists() and not self._stopping:
            if child.poll() is not None or time.monotonic() > deadline:
                child.kill()
                child.wait()
                raise OcxError(f"It could not reach the server on {version}. Its log says why.")
            time.sleep(0.1)
        if not site.load().projects:  # a server looks after its own
            versions.prune({version.archive, self._running.archive})
        self._running = version
        return child

    def _start(self, version: versions.Version, gave_up: str = "", why: str = "") -> "subprocess.Popen[bytes]":
        version_status = wire.VersionStatus(release=version.release, archive=version.archive, gave_up=gave_up, why=why)
        self._child = spawn(
            [*version.command, "node", "up", "--follow"],
            os.environ | {_VERSION_STATUS: version_status.model_dump_json()},
        )
        return self._child


if __name__ == "__main__":
    logging.config.dictConfig(logs.configuration())
    _Launcher(NodeContext.from_variables()).run()
