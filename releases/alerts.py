"""Notice that a served app has stopped working, once for each outage. `ops.notifications` tells people.

What is known of outages is kept on the disk, so that a restart of OCX does not make a new one.
"""

import time
from pathlib import Path

from django.dispatch import Signal
from pydantic import BaseModel
from pydantic_core import to_json

from core.mirror.models import Project
from ocxlib import paths

from . import runtime
from .host import state_files
from .models import App

GRACE_SECONDS = 10
"""A service that is restarted at once, or an app host that is still starting, wakes no one."""
CALM_SECONDS = 120
"""An app that fails again within this time is still in the same outage."""


class Outage(BaseModel):
    began: float
    last_seen: float
    is_told: bool = False


outage_began = Signal()
"""With the `app`, its `problem`, and when that `began`. After a crash it may be sent again, with the same time."""


def _path() -> Path:
    return paths.inside("apps") / "outages.json"


def began(app: App) -> float | None:
    """When its present outage did, once that has been noticed."""
    outage = (state_files.read(dict[str, Outage], _path()) or {}).get(f"{app.project_id}/{app.name}")
    return outage.began if outage else None


def check() -> bool:
    """The controller calls this every few seconds. Returns whether any outage is open."""
    path, now = _path(), time.time()
    before = state_files.read(dict[str, Outage], path) or {}
    outages = {key: each for key, each in before.items() if now - each.last_seen < CALM_SECONDS}
    for project, problems in runtime.all_problems(Project.all_ready()).items():
        for name, problem in problems.items():
            outage = outages.setdefault(f"{project.name}/{name}", Outage(began=now, last_seen=now))
            outage.last_seen = now
            if not outage.is_told and now - outage.began >= GRACE_SECONDS and (app := App.named(project.name, name)):
                outage_began.send(App, app=app, problem=problem, began=outage.began)
                outage.is_told = True
    if outages or before:
        paths.write_privately(path, to_json(outages))
    return bool(outages)
