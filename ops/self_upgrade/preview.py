"""The preview of a release of OCX itself: its dashboard as a service, on a fresh copy of the data, for reading only."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote
from wsgiref.types import WSGIEnvironment

from ocxlib import versions
from ocxlib.sandbox.workspace import container_uid
from releases.host.http import Rejected, Response
from releases.host.journal import Journal
from releases.host.service import Service
from releases.host.spec import Spec, Unhealthy

MIGRATION_FAILED = 65
VISITOR_HEADER = "HTTP_X_OCX_VISITOR"
_COMMAND = ["/src/bin/python", "-P", "-m", "ocxweb", "upgrade-step", "preview"]
# No one has accepted its scripts, and they can read every project.
_POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; form-action 'self'"


class OcxPreview(Service):
    def __init__(self, spec: Spec, journal: Journal) -> None:
        fixed = {"command": _COMMAND, "health": "/healthz?part=database", "env": {"OCX_THIS_VERSION": "1"}}
        super().__init__(replace(spec, settings=spec.settings.model_copy(update=fixed)), journal)
        self._limits = self._limits.model_copy(update={"network": []})  # that is the build's

    @property
    def _data(self) -> Path:
        return self._files.root / "data"

    def _fill(self) -> None:
        version = versions.Version(archive=self.spec.archive)
        versions.install(self.spec.project, version)
        shutil.copytree(version.folder, self._files.src, symlinks=True, copy_function=_link, dirs_exist_ok=True)
        self._data.mkdir()
        command = [sys.executable, "-P", "-m", "ocxweb", "upgrade-step", "copy", str(self._data)]
        if (copied := subprocess.run(command, capture_output=True)).returncode:
            self.journal.write(copied.stderr)
            raise Unhealthy("The data cannot be copied for it. Check that the disk has room.")
        paths, owner = list(self._data.rglob("*")), container_uid()
        for path in paths if owner else ():
            os.chown(path, owner or 0, owner or 0)
        room = self.spec.settings.limits.disk_mb + 2 * (sum(path.stat().st_size for path in paths) >> 20)
        self._limits = self._limits.model_copy(update={"disk_mb": room})

    def _start(self) -> None:
        try:
            super()._start()
        except Unhealthy as error:
            if self._launch and self._launch.code == MIGRATION_FAILED:
                raise Unhealthy("A migration failed on the copy of the database.") from error
            raise

    def respond(self, request: WSGIEnvironment) -> Response:
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            raise Rejected(HTTPStatus.FORBIDDEN, "This is a preview, which is read-only. Nothing was changed.")
        visitor = quote(request.get("ocx.visitor", ""))
        response = super().respond(request | {"HTTP_HOST": "localhost", VISITOR_HEADER: visitor})
        own = [("Content-Security-Policy", _POLICY), ("X-Frame-Options", "DENY")]
        response.headers = [*response.without("content-security-policy", "x-frame-options"), *own]
        return response


def _link(source: str, target: str) -> None:
    """The container cannot write to it, so it need not be a copy."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)  # with its time, or Python would not use the compiled files
