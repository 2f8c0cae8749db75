"""What a project follows and where it is mirrored. It holds secrets, and so is in the data folder, not in Fossil."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, Field

from core.mirror.models import Project
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.fossil import git_ids
from releases.host import state_files

from . import sources
from .sources import Source

MINUTES = 5


class Following(BaseModel):
    source: Source
    login: str
    """The admin in whose name the check-ins arrive."""
    minutes: int = MINUTES
    """With 0, only the webhook starts an update."""
    starts_runs: bool = False
    hook: str = Field(default_factory=lambda: secrets.token_urlsafe(24))


class Mirroring(BaseModel):
    target: Source
    branches: list[str]
    tags: list[str]


class Remotes(BaseModel):
    project_code: str = ""
    """Another project may come to have this one's name."""
    folder: str = ""
    """The one that it was imported from, at the server's terminal."""
    following: Following | None = None
    mirroring: Mirroring | None = None


def projects() -> set[str]:
    """Those that may have one."""
    return {folder.name for folder in (paths.data() / "remotes").glob("*")}


def folder_of(project: str) -> Path:
    return paths.data() / "remotes" / project


def made_folder_of(project: str) -> Path:
    return paths.inside(f"remotes/{project}")


def _stored(project: str) -> Remotes | None:
    return state_files.read(Remotes, folder_of(project) / "settings.json")


def of(project: str) -> Remotes:
    found = _stored(project)
    return found if found and found.project_code == Project(name=project).code else Remotes()


def source_of(project: str) -> Source:
    """For an update that the dashboard asks for. A Setup user can write any path into the repository's setting."""
    with Project(name=project).open() as repository:
        if not (source := Source(repository.setting(git_ids.SOURCE))).address:
            raise OcxError(f"{project} was not imported from git, so it has nothing to update from.")
    if source.is_folder and source.address != of(project).folder:
        raise OcxError(f"{project} came from a folder. Update it once on the server, with `ocx project import`.")
    return source if source.is_folder else sources.parse(source.address)


@contextmanager
def editing(project: str) -> Iterator[Remotes]:
    with paths.turn(f"{project}.remotes"), Project(name=project).open() as repository:
        if not (found := _stored(project)) or found.project_code != repository.project_code:
            found = Remotes(project_code=repository.project_code)
        yield found
        paths.write_privately(made_folder_of(project) / "settings.json", found.model_dump_json(), durable=True)
