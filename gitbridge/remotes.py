"""What a project follows and where it is mirrored. It holds secrets, and so is in the data folder, not in Fossil."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, Field

from ocxlib import paths
from releases.host import stored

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
    following: Following | None = None
    mirroring: Mirroring | None = None


def folder_of(project: str) -> Path:
    return paths.data() / "remotes" / project


def made_folder_of(project: str) -> Path:
    return paths.inside(f"remotes/{project}")


def of(project: str) -> Remotes:
    return stored.read(Remotes, folder_of(project) / "settings.json") or Remotes()


@contextmanager
def editing(project: str) -> Iterator[Remotes]:
    with paths.Lock(paths.inside("locks") / f"{project}.remotes"):
        yield (found := of(project))
        paths.write_privately(made_folder_of(project) / "settings.json", found.model_dump_json(), durable=True)
