"""What pages and commands can learn from the app host, and ask of it."""

from contextlib import suppress

from django.conf import settings

from core.mirror.models import Project
from ocxlib import events
from ocxlib.errors import OcxError

from . import desired_state
from .host import client, logs
from .host import snapshots as stored_snapshots
from .host.snapshots import Snapshot
from .host.status import Status
from .models import App, Release

LOG_BYTES = 256 << 10
"""So much of a log is shown on a page."""


def status(app: App, release: Release, *, preview: bool) -> Status:
    """Starts a preview that has not been tried."""
    if settings.PREVIEW_OF:  # no app host runs inside OCX's own preview
        return Status()
    events.depends_on(events.APPS)
    try:
        return Status(**client.call("status", spec=desired_state.spec_of(app, release, preview=preview)))
    except OcxError as error:
        return Status(error=str(error))


def problems(project: Project) -> dict[str, str]:
    """By name, for each app that is served but does not work."""
    events.depends_on(events.APPS)
    try:
        return {} if settings.PREVIEW_OF else dict(client.call("problems", project=project.name))
    except OcxError as error:
        apps = App.objects.filter(project=project, last_good__isnull=False)
        return {app.name: str(error) for app in apps if app.kind.is_hosted and app.current}


def all_problems(projects: list[Project]) -> dict[Project, dict[str, str]]:
    with suppress(OcxError):  # the app host is down, or is an earlier version
        troubled = client.call("troubled_projects")
        projects = [project for project in projects if project.name in troubled]
    return {project: problems(project) for project in projects}


def failed_previews(project: Project) -> list[str]:
    """The hashes of their releases. It starts none."""
    with suppress(OcxError):
        return [] if settings.PREVIEW_OF else list(client.call("failed_previews", project=project.name))
    return []


def host_problems() -> dict[str, str]:
    """For /healthz. An app that fails is no fault of OCX's."""
    try:
        client.call("problems", project="")
    except OcxError:
        return {"apps": "The app host does not answer."}
    return {}


def log(app: App, release: Release, *, preview: bool) -> tuple[bytes, bool]:
    """Its last lines, and whether `ocx app logs` has earlier ones."""
    events.depends_on(events.app_log_topic(app.project_id, app.name))
    return logs.tail(release.spec(app, preview=preview), LOG_BYTES)


def recheck(app: App, release: Release) -> None:
    """Has a preview that failed tried again."""
    client.call("recheck", spec=release.spec(app, preview=True))


def restart(app: App, *, preview: bool) -> None:
    """The served release, or all previews."""
    with suppress(client.HostDown):  # then nothing runs
        client.call("restart", project=app.project_id, app=app.name, preview=preview)


def delete(project: Project, name: str) -> None:
    """Removes an app's data, snapshots, logs and secrets. Its page must be gone already."""
    desired_state.refresh(project)
    client.call("delete", None, project=project.name, app=name)


def snapshots(app: App) -> list[Snapshot]:
    """The newest first."""
    return [] if App.schema.name_error(app.project_id, app.name) else stored_snapshots.of(app.project_id, app.name)


def signed_out(**_: object) -> None:
    """The app host remembers whom Django has let in, for the times when Django is down."""
    with suppress(OcxError):
        client.call("forget_passes")
