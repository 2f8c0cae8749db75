"""What Django can ask of the app host, through `client`.

The app host stays the installed version when OCX upgrades itself, so later versions must keep to these calls.
"""

import json
import logging
import socket
import socketserver
import threading
from contextlib import nullcontext, suppress

from pydantic import validate_call
from pydantic_core import to_json

from ocxlib import disks, paths
from ocxlib.errors import DiskFull, OcxError
from ocxlib.sandbox.workspace import Workspace

from . import client, logs, one_off
from .access import Access
from .reconciler import Reconciler
from .spec import Spec, Unhealthy, folder_of, previews_of
from .status import Status
from .switcher import Switcher

log = logging.getLogger(__name__)


class Calls:
    def __init__(self, reconciler: Reconciler, switcher: Switcher, access: Access) -> None:
        self._reconciler, self._pool, self._switcher, self._access = reconciler, reconciler.pool, switcher, access

    def reconcile(self) -> None:
        """Returns once the proxy follows the desired state that is on the disk now."""
        self._reconciler.reconcile()

    def status(self, spec: Spec) -> Status:
        """Starts a preview that has not been tried."""
        status = self._pool.statuses[spec]
        if spec.preview and status.error is None:
            self._pool.check(self._pool.instance(spec))
        return status if self._pool.find(spec) else status.model_copy(update={"processes": []})

    def problems(self, project: str) -> dict[str, str]:
        """By app, for what is served."""
        apps = [app for app in self._reconciler.state.apps.values() if app.project == project]
        served = filter(None, map(self._reconciler.served, apps))
        return {spec.app: problem for spec in served if (problem := self._pool.statuses[spec].problem)}

    def troubled_projects(self) -> list[str]:
        served = filter(None, map(self._reconciler.served, self._reconciler.state.apps.values()))
        return [spec.project for spec in served if self._pool.statuses[spec].problem]

    def failed_previews(self, project: str) -> list[str]:
        known = list(self._pool.statuses.items())
        return [spec.release for spec, status in known if spec.project == project and spec.preview and status.error]

    def verify(self, spec: Spec, keep: bool = True) -> None:
        """Raises unless the preview is healthy now."""
        try:
            with self._pool.holding(spec) as instance:
                instance.verify()
        finally:
            self._pool.retire(lambda each: each.spec == spec and not keep)

    def switch(self, request: str, spec: Spec, migrate: bool, restore: str | None) -> None:
        self._reconciler.reconcile()
        self._switcher.switch(request, spec, migrate, restore)

    def recheck(self, spec: Spec) -> None:
        self._pool.forget(lambda each: each == spec and bool(self._pool.statuses[spec].error))

    def restart(self, project: str, app: str, preview: bool) -> None:
        """Requests wait for the new programs."""
        turn = self._switcher.turns[project, app]

        def restart() -> None:
            with nullcontext() if preview else turn:
                self._pool.forget(lambda spec: (*spec.app_key, spec.preview) == (project, app, preview))
                self._reconciler.reconcile()

        if turn.locked():  # a switch must not be broken off after its migration
            threading.Thread(target=restart, daemon=True).start()
        else:
            restart()

    def remove_previews(self, project: str, app: str, releases: set[str]) -> None:
        def is_gone(spec: Spec) -> bool:
            return spec.app_key == (project, app) and spec.preview and spec.release in releases

        self._pool.forget(is_gone)
        self._pool.stop(is_gone)
        for path in (*previews_of(project, app).iterdir(), *logs.files_of(project, app, "")[0].parent.iterdir()):
            if path.name.partition(".")[0] in releases:
                Workspace(path).remove()

    def delete(self, project: str, app: str) -> None:
        """Its data, snapshots, logs and secrets. Its page must be gone already."""
        with self._switcher.turns[project, app], one_off.keeping_out(project, app):
            self._reconciler.reconcile()
            if (project, app) in self._reconciler.state.apps:
                raise OcxError(f"{app} is still defined, so its data is kept. Delete it again.")
            self._pool.forget(lambda spec: spec.app_key == (project, app))
            self._pool.stop(lambda spec: spec.app_key == (project, app))
            self._reconciler.records.pop((project, app), None)
            Workspace(folder_of(project, app)).remove()

    def forget_passes(self) -> None:
        self._access.forget()


class Server(socketserver.ThreadingUnixStreamServer):
    """Each connection has one line of JSON each way."""

    daemon_threads, is_closed = True, False
    request_queue_size = 256

    def __init__(self, calls: Calls) -> None:
        self.calls = {name: validate_call(getattr(calls, name)) for name in vars(Calls) if not name.startswith("_")}
        paths.socket(client.SOCKET).unlink(missing_ok=True)
        super().__init__(str(paths.socket(client.SOCKET)), _Handler)
        paths.socket(client.SOCKET).chmod(0o600)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        """Unlike `serve_forever`, it does not poll."""
        with suppress(OSError):
            while True:
                self.process_request(*self.get_request())

    def close(self) -> None:
        self.is_closed = True
        paths.socket(client.SOCKET).unlink(missing_ok=True)
        self.socket.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(socketserver.StreamRequestHandler):
    server: Server

    def handle(self) -> None:
        if not (line := self.rfile.readline()):
            return
        name, arguments = json.loads(line)
        try:
            answer = {"result": self.server.calls[name](**arguments)}
        except paths.FolderGone:
            return  # Django asks again if it hears nothing
        except OcxError as error:
            answer = {"error": str(error), "unhealthy": isinstance(error, Unhealthy)}
        except Exception as error:
            if disks.is_cause_of(error):
                answer = {"error": str(DiskFull()), "disk_full": True}
            else:
                log.exception("The app host's %s failed", name)
                answer = {"error": f"An error in OCX broke it off ({type(error).__name__}). See the server's output."}
        if self.server.is_closed:  # that may be why it failed, and Django asks again if it hears nothing
            return
        with suppress(ConnectionError):
            self.wfile.write(to_json(answer) + b"\n")
