"""Would a run that is posted now be carried out?"""

import socket
from urllib.parse import urlsplit

from django.conf import settings
from django.db import DatabaseError
from django.utils.module_loading import import_string

from core.celery import app
from core.mirror import heartbeat
from core.mirror.models import Outgoing, Project
from ocxlib import broker, site
from ocxlib.errors import OcxError

SERVICES = ("fossil", "redis", "sync", "worker", "node", "apps", "mirror", "writer", "database")
_HEARTBEATS = {heartbeat.SYNC: "The sync worker is silent.", heartbeat.WORKER: "The server's Celery worker is silent."}


def problems() -> dict[str, str]:
    """What is wrong, by service."""
    try:
        alive = heartbeat.alive()
        found = _redis() | {service: text for service, text in _HEARTBEATS.items() if service not in alive}
        for attached in site.load().projects:
            found |= _project(attached.name)
        for check in settings.HEALTH_CHECKS:
            found |= import_string(check)()
    except (DatabaseError, OcxError):
        return {"database": "The database cannot be read. Run `ocx doctor`."}
    return found


def _redis() -> dict[str, str]:
    return {"redis": "Redis does not answer. `ocx doctor` says why."} if broker.connection_error(app) else {}


def _project(name: str) -> dict[str, str]:
    """Names no path, because anyone may ask for /healthz."""
    project = Project.objects.filter(name=name, ready=True).first()
    if not project:
        return {"mirror": "A project's first sync or rebuild is not over."}
    if Outgoing.objects.filter(project=project).exclude(fault="").exists():
        return {"writer": "Fossil refuses OCX's writes. Run `ocx doctor`."}
    try:
        with project.open():
            pass
    except OcxError:
        return {"mirror": "A repository cannot be read. Run `ocx doctor`."}
    url = urlsplit(site.load().fossil_url(name))
    try:
        socket.create_connection((url.hostname, url.port or {"http": 80, "https": 443}[url.scheme]), 2).close()
    except OSError:
        return {"fossil": "Fossil's server does not answer."}
    return {}
