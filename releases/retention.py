"""Clean up old archives and previews."""

import time
from datetime import timedelta

from django.utils import timezone

from core.mirror.models import Project
from ocxlib import archives
from ocxlib.sandbox.workspace import Workspace

from . import addresses
from .host.pool import pool
from .host.spec import previews_of
from .models import App, Release, Request

ACCEPTED, PREVIEWS, PREVIEW_DAYS = 10, 20, 7
_FRESH_SECONDS = 3600
"""An archive is stored before the `staged` that names it."""


def clean(project: Project) -> None:
    releases = list(Release.objects.filter(project=project).values_list("hash", "app", "archive"))
    apps = {app for _, app, _ in releases}
    # An app whose page is removed keeps its releases, in case it comes back.
    kept = set().union(*(_kept(App(project=project, name=name)) for name in apps))
    gone = {name for name, _, _ in releases} - kept
    pool.forget(lambda spec: spec.release in gone)
    addresses.free_ports(gone)
    for folder in (folder for app in apps for folder in previews_of(project.name, app).iterdir()):
        if folder.name in gone:
            Workspace(folder).remove()
    needed = {archive for name, _, archive in releases if name in kept}
    builds = (request.build for request in Request.objects.filter(project=project, answer=""))
    needed |= {build.ended.get("archive") for build in builds if build and build.ended}
    for path in archives.folder_of(project.name).glob("*.tar"):
        if path.stem not in needed and time.time() - path.stat().st_mtime > _FRESH_SECONDS:
            path.unlink()


def _kept(app: App) -> set[str]:
    accepted = list(dict.fromkeys(app.servings.values_list("release", flat=True)))
    lately = timezone.now() - timedelta(days=PREVIEW_DAYS)
    newest = list(app.releases.values_list("hash", "at")[:PREVIEWS])
    asked_for = {request.fields.get("release", "") for request in app.requests.filter(answer="")}
    return {*accepted[: ACCEPTED + 1], newest[0][0], *(name for name, at in newest if at > lately), *asked_for}
