"""Staging OCX itself: the build that it has by default, and the trial of what was built."""

import ipaddress
import socket
import tomllib
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings

from nodes.registry import LOCAL
from ocxlib import site
from ocxlib.errors import Busy, OcxError
from ocxlib.protocol import pages
from ocxlib.protocol.planner import Refusal
from releases.host import client
from releases.host.spec import Spec
from releases.models import Request

_COMMAND, _FOLDER = ["python3", "scripts/wheels"], "dist"


def run_fields(app: pages.App) -> dict[str, Any]:
    """The fields of its `run`. It is pinned to this machine, because the server will run whatever it hands back."""
    limits = {"network": app.limits.network or _package_hosts()}
    return {"command": _COMMAND, "archive": _FOLDER, "limits": limits} | (
        {"node": LOCAL} if site.load().supervised else {}
    )


def _package_hosts() -> list[str]:
    """Those of the running version's own lock. The check-in's would let a developer choose what the build reaches."""
    try:
        packages = tomllib.loads((settings.ASSETS / "uv.lock").read_text())["package"]
    except FileNotFoundError as error:
        raise Refusal('Name the hosts of the packages in uv.lock in the app\'s "limits.network".') from error
    hosts = {urlsplit(wheel["url"]).netloc for package in packages for wheel in package.get("wheels", ())}
    for host in list(hosts):
        with suppress(OSError):  # a mirror inside the network must be listed by its address too
            found = ipaddress.ip_address(socket.gethostbyname(host.partition(":")[0]))
            hosts |= set() if found.is_global else {f"{found}:{host.partition(':')[2] or 443}"}
    return sorted(hosts)


def trial_of(request: Request, app: pages.App, archive: str = "", checkin: str = "") -> Spec:
    """The release has no id until it is staged, so this goes by its request's."""
    return Spec(request.project_id, request.app, request.hash, True, archive, checkin, app.fields())


def try_out(spec: Spec) -> None:
    """Installs it, and starts its preview once."""
    try:
        client.call("verify", None, spec=spec, keep=False)
    except Busy:
        raise
    except OcxError as error:
        # Not the output itself: the code that wrote it could read every project.
        advice = "An admin of the home project finds its output on this request's page in the dashboard."
        raise Refusal(f"It does not work as a preview. {error} {advice}") from error
