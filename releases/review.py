"""What a person needs to see before they accept a release."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache

from django.utils import timezone

from core.mirror.models import Checkin
from core.web import diffs
from ocxlib import archives
from ocxlib.diffs.files import how
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from runs.models import Run

from . import runtime, states
from .host.status import Status
from .models import App, Release

_LATELY = timedelta(hours=1)
_WARNINGS_SECONDS = 20
_CHECKINS, _FILES = 50, 200
_DEPENDENCIES = {".venv", "venv", "node_modules", "vendor", "__pycache__"}


@dataclass(frozen=True)
class Readiness:
    health: str
    """`starting`, `healthy` or `unhealthy`."""
    fault: str
    objection: str
    """Why Accept would be declined, as far as is known."""
    death: tuple[datetime, str] | None
    status: Status
    """All that the app host says of it."""


def kind_objection(app: App, release: Release) -> str:
    if release.kind is not app.kind:
        return f'The app\'s "serve" has changed to {app.rules.serve} since this was staged. Stage it again.'
    return app.kind.objection(app)


def readiness(app: App, release: Release, *, preview: bool) -> Readiness:
    """Starts the health check if there has been none."""
    status = runtime.status(app, release, preview=preview)
    fault = status.error
    health = "starting" if fault is None else "unhealthy" if fault else "healthy"
    cleaned = "" if release.is_stored else "Its archive was cleaned up, or is lost. Stage its check-in again."
    unset = ""
    try:
        release.spec(app, preview=False).secrets()
    except OcxError as error:
        unset = str(error)
    objection = kind_objection(app, release) or cleaned or release.objection
    objection = objection or (fault and "Its preview is not healthy.") or unset
    death = status.last_death
    death = death if death and timezone.now() - death[0] < _LATELY else None
    return Readiness(health, fault or "", objection, death, status)


def warnings(app: App, release: Release) -> list[str]:
    """What a person must read before they accept it. Only a static release has any, found as its preview starts."""
    if not release.settings or release.settings["serve"] != "static":
        return []
    deadline = time.monotonic() + _WARNINGS_SECONDS
    while (status := runtime.status(app, release, preview=True)).error is None and time.monotonic() < deadline:
        time.sleep(0.02)
    if status.error != "":
        return [f"Its files could not be looked through. {status.error or 'Its preview is still starting.'}"]
    return status.warnings


def waiting(apps: Sequence[App]) -> dict[str, tuple[Release, str]]:
    """As `states.waiting`, but one whose preview has failed is `unhealthy`."""
    found = states.waiting(apps)
    failed = runtime.failed_previews(apps[0].project) if found else []
    return {name: (each, "unhealthy" if each.hash in failed else state) for name, (each, state) in found.items()}


def changes(current: Release | None, release: Release) -> dict[str, object]:
    old = current.checkin if current else None
    found: dict[str, object] = {"most_checkins": _CHECKINS}
    try:
        with release.project.open() as repository:
            brought = checkins.ancestry_beyond(repository, release.checkin, old, _CHECKINS + 1)
            dropped = checkins.ancestry_beyond(repository, old, release.checkin, _CHECKINS + 1) if old else []
            found |= {"brought": _described(release, brought), "dropped": _described(release, dropped)}
            found["diff"] = diffs.between(release.project, repository, old, release.checkin)
    except OcxError as error:
        found["diff_error"] = str(error)
    try:
        found["built"], found["built_count"] = _built(release.project_id, current and current.archive, release.archive)
    except OcxError as error:
        found["built_error"] = str(error)
    return found


def _described(release: Release, names: list[str]) -> list[tuple[Checkin, Run | None]]:
    rows = Checkin.objects.filter(artifact__project=release.project_id, artifact__hash__in=names)
    by_name = {row.artifact.hash: row for row in rows.select_related("artifact__receipt")}
    runs = Run.objects.in_bulk([Run.key_of(release.project_id, row.run) for row in by_name.values() if row.run])
    made_by = {name: runs.get(Run.key_of(release.project_id, row.run)) for name, row in by_name.items()}
    made_by = {name: run for name, run in made_by.items() if run and run.author == by_name[name].artifact.sender}
    return [(by_name[name], made_by.get(name)) for name in names if name in by_name]


@lru_cache(32)
def _built(project: str, old: str | None, new: str) -> tuple[list[tuple[str, str, int]], int]:
    """The first files that differ between two archives, each with how and its size, and how many there are."""

    def listing(archive: str | None) -> dict[str, tuple[int, str]]:
        if not archive:
            return {}
        with archives.verified(project, archive) as tar:
            return archives.listing(tar)

    before, after = listing(old), listing(new)
    paths = [path for path in before.keys() | after.keys() if before.get(path) != after.get(path)]
    # The project's own files first: a build remakes thousands of its dependencies'.
    paths.sort(key=lambda path: (not _DEPENDENCIES.isdisjoint(path.split("/")), path))
    rows = [
        (path, how(before.get(path), after.get(path)), (after.get(path) or before[path])[0]) for path in paths[:_FILES]
    ]
    return rows, len(paths)
