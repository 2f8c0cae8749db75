"""The desired state: what should be served, and where. Django writes it from the mirror, and the app host reads it.

It is on the disk so that apps start before Django does. The app host stays the installed version when OCX upgrades
itself, so later versions may only add fields to it.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from ocxlib import paths, site

from . import state_files
from .spec import Spec


class Route(BaseModel):
    """One address of an app."""

    to: str
    """Which: see `Address.to`."""
    host: str
    """Empty where it has a port instead."""
    preview: str
    """The release, or empty for the one that is served."""
    needs_sign_in: bool


class DesiredApp(BaseModel):
    project: str
    name: str
    served: Spec | None
    hosts: tuple[str, ...]
    """Those of whichever release is served."""
    previews: dict[str, Spec]
    routes: list[Route]
    switching: list[str]
    """The accepts and rollbacks that have no answer yet."""
    ext: bool
    private: bool


@dataclass
class State:
    apps: dict[tuple[str, str], DesiredApp] = field(default_factory=dict)
    routes: dict[str, tuple[DesiredApp, Route]] = field(default_factory=dict)
    """By host name, or by `port_route`."""


_APPS = TypeAdapter(list[DesiredApp])


def port_route(port: int | str) -> str:
    """The proxy looks up no host name that has an underscore, so no visitor can ask for this by name."""
    return f"port_{port}"


def _path(project: str) -> Path:
    return paths.data() / f"apps/{project}/state.json"


def stale_mark(project: str) -> Path:
    """It exists from a change in the mirror until the project's state has been written again."""
    return paths.data() / f"locks/{project}.stale-apps"


def is_stale() -> bool:
    return any(stale_mark(project.name).exists() for project in site.load().projects)


def save(project: str, apps: list[DesiredApp]) -> bool:
    """Returns whether that changed it."""
    path, content = _path(project), _APPS.dump_json(apps)
    if is_new := content != (path.read_bytes() if path.exists() else b"[]"):
        paths.inside(f"apps/{project}")
        paths.write_privately(path, content, durable=True)
    return is_new


def ports_file() -> Path:
    return paths.data() / "apps/ports.json"


def ports() -> dict[str, str]:
    """What each port serves, as PROJECT/APP/TO, in the order in which they were given out."""
    given = state_files.read(dict[str, str], ports_file()) or {}
    return {port: key for port, key in given.items() if int(port) in site.app_ports()}


class Reader:
    def __init__(self) -> None:
        self._state, self._versions = State(), list[object]()

    def read(self) -> State:
        projects = [project.name for project in site.load().projects]
        files = [ports_file(), *map(_path, projects)]
        versions: list[object] = [(found.st_ino, found.st_ctime_ns) for each in files if (found := _stat(each))]
        if versions != self._versions:
            self._state, self._versions = _load(projects), versions
        return self._state


def _stat(path: Path) -> os.stat_result | None:
    return path.stat() if path.exists() else None


def _load(projects: list[str]) -> State:
    """Where two apps name one domain, the earlier project's has it."""
    state, port_of = State(), {key: port for port, key in ports().items()}
    for project in projects:
        for app in state_files.read(list[DesiredApp], _path(project)) or ():
            state.apps[app.project, app.name] = app
            for route in app.routes:
                port = port_of.get(f"{app.project}/{app.name}/{route.to}")
                if name := route.host or (port and port_route(port)):
                    state.routes.setdefault(name, (app, route))
    return state
