"""The preview of a release of OCX itself: its dashboard as a service, on a fresh copy of the data, for reading only."""

import os
import shutil
import subprocess
import tarfile
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import quote

from ocxlib import versions
from ocxlib.sandbox.workspace import container_uid
from releases.host import logs, proxy_answers
from releases.host.proxy_answers import Answer, Rejected, Rule
from releases.host.service import Service
from releases.host.spec import Spec, Unhealthy
from releases.host.status import Status

MIGRATION_FAILED = 65
VISITOR_HEADER = "HTTP_X_OCX_VISITOR"
HAS_APP_HOST = "OCX_HAS_APP_HOST"
"""Tells the release that the installed version has a proxy and an app host, which it cannot run without."""
_VARIABLES = ["OCX_THIS_VERSION=1", f"{HAS_APP_HOST}=1"]  # a page's "env" may not have names that begin with OCX_
_COMMAND = ["env", *_VARIABLES, "/src/bin/python", "-P", "-m", "ocxweb", "upgrade-step", "preview"]


class OcxPreview(Service):
    def __init__(self, spec: Spec, status: Status, changed: Callable[[], None]) -> None:
        # The network is the build's.
        limits = {name: limit for name, limit in spec.settings.limits.fields().items() if name != "network"}
        fields = spec.fields | {"serve": "service", "command": _COMMAND, "health": "/healthz?part=database"}
        super().__init__(
            replace(spec, fields=fields | {"env": {}, "limits": limits}, hosts=("localhost",)), status, changed
        )

    def answer(self, method: str, target: str, visitor: str) -> Answer:
        if method not in ("GET", "HEAD"):
            raise Rejected(HTTPStatus.FORBIDDEN, "This is a preview, which is read-only. Nothing was changed.")
        answer = super().answer(method, target, visitor)
        answer.headers.append((proxy_answers.VISITOR, quote(visitor)))
        return answer.with_rules([Rule.OWN_PREVIEW])

    def _fill(self, tar: tarfile.TarFile) -> None:
        version, containers = versions.Version(archive=self.spec.archive), self.containers
        versions.install(self.spec.project, version)
        shutil.copytree(version.folder, self._files.src, symlinks=True, copy_function=_link, dirs_exist_ok=True)
        containers.data = self._files.root / "data"
        containers.data.mkdir()
        command = [*versions.load().command(), "upgrade-step", "copy", str(containers.data)]
        if (copied := subprocess.run(command, capture_output=True)).returncode:
            logs.note(self.spec, copied.stderr.decode(errors="replace"))
            raise Unhealthy("The data cannot be copied for it. Check that the disk has room.")
        paths, owner = list(containers.data.rglob("*")), container_uid()
        for path in paths if owner else ():
            os.chown(path, owner or 0, owner or 0)
        room = containers.limits.disk_mb + 2 * (sum(path.stat().st_size for path in paths) >> 20)
        containers.limits = containers.limits.model_copy(update={"disk_mb": room})
        self._open()

    def _start(self) -> None:
        try:
            super()._start()
        except Unhealthy as error:
            if self._web and self._web.code == MIGRATION_FAILED:
                raise Unhealthy("A migration failed on the copy of the database.") from error
            raise


def _link(source: str, target: str) -> None:
    """The container cannot write to it, so it need not be a copy."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)  # with its time, or Python would not use the compiled files
