"""Would a run that is posted now be carried out?"""

import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings
from django.db import DatabaseError, connection
from django.utils.module_loading import import_string

from core.celery import app
from core.mirror import heartbeat
from core.mirror.models import Heartbeat, Project
from ocxlib import broker, disks, paths, site
from ocxlib.errors import OcxError

SERVICES = ("fossil", "redis", "sync", "worker", "node", "apps", "mirror", "writer", "database", "disk")
FULL = "A disk of the server is full. `ocx doctor` says which."
UNREADABLE = "A repository cannot be read. Run `ocx doctor`."
UNWRITABLE = "A repository cannot be written. Run `ocx doctor`."
_REDIS = "Redis does not answer, or takes no writes. `ocx doctor` says why."
_HEARTBEATS = {heartbeat.SYNC: "The sync worker is silent.", heartbeat.WORKER: "The server's Celery worker is silent."}


def problems() -> dict[str, str]:
    """What is wrong, by service."""
    if not paths.is_writable():
        return {"database": "The data folder is gone, or is read-only. Put it back, or make it writable."}
    found, full = _services(), _safely(disks.full)
    if paths.data() in full:  # no heartbeat can be written, so they all seem silent
        found |= dict.fromkeys(found.keys() - {"redis", "fossil"}, FULL)
    return ({"disk": FULL} if full else {}) | found


def warnings(*, has_database: bool) -> dict[str, str]:
    """What will be wrong soon, or will be if it lasts."""
    found = {"disk": "A disk of the server has little room. `ocx doctor` says which."} if _safely(disks.low) else {}
    with suppress(DatabaseError, OcxError):
        if has_database and any(each.held_up for each in Project.attached()):
            found["writer"] = "Another program holds a repository's write lock. `ocx doctor` says which."
    return found


def try_a_write() -> None:
    """Raises OperationalError if PostgreSQL is read-only. It changes nothing."""
    if connection.vendor == "postgresql":
        Heartbeat.objects.filter(part="").update(part="")


def _safely(look: Callable[[], list[Path]]) -> list[Path]:
    with suppress(OcxError):  # site.json is not valid, which is reported as such
        return look()
    return []


def _services() -> dict[str, str]:
    try:
        try_a_write()
        alive = heartbeat.alive()
        found = _redis() | {service: text for service, text in _HEARTBEATS.items() if service not in alive}
        for attached in site.load().projects:
            found |= _project(attached.name)
        for check in settings.HEALTH_CHECKS:
            found |= import_string(check)()
    except (DatabaseError, OcxError):
        return {"database": "The database cannot be read or written. Run `ocx doctor`."}
    return found


def _redis() -> dict[str, str]:
    return {"redis": _REDIS} if broker.write_error(app) else {}


def _project(name: str) -> dict[str, str]:
    """Names no path, because anyone may ask for /healthz."""
    project = Project.objects.filter(name=name, ready=True).first()
    if not project:
        return {"mirror": "A project's first sync or rebuild is not over."}
    if project.refusals():
        return {"writer": "Fossil refuses OCX's writes. Run `ocx doctor`."}
    if project.fault:
        return {"mirror": UNREADABLE}
    if project.is_unwritable:
        return {"writer": UNWRITABLE}
    url = urlsplit(site.load().fossil_url(name))
    try:
        socket.create_connection((url.hostname, url.port or {"http": 80, "https": 443}[url.scheme]), 2).close()
    except OSError:
        return {"fossil": "Fossil's server does not answer."}
    return {}
