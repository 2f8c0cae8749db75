"""Clean up old archives and previews."""

import time
from datetime import timedelta

from django.utils import timezone

from core.mirror.models import Project
from ocxlib import archives

from . import addresses, desired_state
from .host import client
from .models import App, Release, Request

ACCEPTED, PREVIEWS, PREVIEW_DAYS, BRANCH_DAYS = 10, 20, 7, 30
_FRESH_SECONDS = 3600
"""An archive is stored before the `staged` that names it."""


def clean(project: Project) -> None:
    releases = list(Release.objects.filter(project=project).values_list("hash", "app", "archive"))
    apps = {app for _, app, _ in releases}
    # An app whose page is removed keeps its releases, in case it comes back.
    kept = set().union(*(_kept(App(project=project, name=name)) for name in apps))
    gone = {name for name, _, _ in releases} - kept
    needed = {archive for name, _, archive in releases if name in kept}
    builds = [build for request in Request.objects.filter(project=project, answer="") if (build := request.build)]
    needed |= {run.ended.get("archive") for build in builds for run in (build, *build.job_runs) if run.ended}
    project.require_whole()
    addresses.free_ports(gone)
    for path in archives.folder_of(project.name).glob("*.tar"):
        if path.stem not in needed and time.time() - path.stat().st_mtime > _FRESH_SECONDS:
            path.unlink()
    desired_state.mark_stale(project.name)
    desired_state.refresh(project)
    for app in apps:
        client.call("remove_previews", None, project=project.name, app=app, releases=gone)


def _kept(app: App) -> set[str]:
    accepted = list(dict.fromkeys(app.servings.values_list("release", flat=True)))
    lately = timezone.now() - timedelta(days=PREVIEW_DAYS)
    newest = list(app.releases.values_list("hash", "at")[:PREVIEWS])
    asked_for = {request.fields.get("release", "") for request in app.requests.filter(answer="")}
    tips = list(app.branch_previews().values())[:PREVIEWS]
    waiting = {release.hash for release in tips if release.at > timezone.now() - timedelta(days=BRANCH_DAYS)}
    if (defined := App.named(app.project_id, app.name)) and (release := defined.next):
        waiting.add(release.hash)
    recent = {name for name, at in newest if at > lately}
    return {*accepted[: ACCEPTED + 1], newest[0][0], *recent, *waiting, *asked_for}
