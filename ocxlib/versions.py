"""OCX's own releases on this machine: each installed in `versions/`, and which one the server runs.

Every version reads `state.json`, so its fields may only be added to.
"""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from . import archives, atomic_files, paths, wheels
from .errors import OcxError
from .protocol.constants import INSTALLED

_FRESH_SECONDS = 3600


class Version(BaseModel):
    """By default, the OCX that the operator installed."""

    release: str = Field(INSTALLED, pattern=r"^[0-9a-f]+$")
    archive: str = Field("", pattern=r"^[0-9a-f]*$")

    def __str__(self) -> str:
        return f"release {self.release[:10]}" if self.archive else "the installed version"

    @property
    def folder(self) -> Path:
        return paths.inside("versions") / self.archive

    @property
    def command(self) -> list[str]:
        """Only the installed version knows where the installed version is."""
        return [str(self.folder / "bin/python") if self.archive else sys.executable, "-P", "-m", "ocxweb"]

    @property
    def database(self) -> Path:
        """As it was when the server last left this version."""
        return paths.inside("versions") / f"{self.archive or 'installed'}.sqlite3"


class Order(BaseModel):
    """An `accept` or a `rollback`, handed to the supervisor."""

    model_config = ConfigDict(extra="allow")

    request: str
    project: str
    app: str
    source: Version
    target: Version
    back: bool
    step: Literal["asked", "switching", "undoing", "over", "answered"] = "asked"
    fault: str = ""

    @property
    def is_under_way(self) -> bool:
        return self.step not in ("over", "answered")


class State(BaseModel):
    """The supervisor writes it while an order is under way, and the server at other times."""

    model_config = ConfigDict(extra="allow")

    in_use: Version = Version()
    order: Order | None = None
    """The last one."""

    def command(self) -> list[str]:
        """Of the version in use, which is installed again if its folder is gone."""
        if self.in_use.archive and self.order and not self.in_use.folder.exists():
            install(self.order.project, self.in_use)
        return self.in_use.command

    def save(self) -> None:
        paths.inside("versions")
        paths.write_privately(paths.data() / paths.VERSIONS_STATE, self.model_dump_json(indent=2) + "\n")


def load() -> State:
    path = paths.data() / paths.VERSIONS_STATE
    try:
        return State.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return State()
    except ValidationError as error:
        raise OcxError(f"{path} is not valid: {error.errors()[0]['msg']}. Correct the file.") from error


def install(project: str, version: Version) -> None:
    if version.folder.exists():
        version.folder.touch()
        return
    try:
        with atomic_files.temporary(paths.inside("versions"), is_folder=True) as temp:
            with archives.verified(project, version.archive) as tar:
                archives.refuse_links(archives.outward_links(tar))
                wheels.install(tar, temp)
            temp.rename(version.folder)
    except (OSError, subprocess.CalledProcessError) as error:
        if not version.folder.exists():  # or another process was quicker
            raise OcxError(f"It cannot be installed: {error}. Fix that, and try again.") from error


def prune(archives_in_use: Collection[str]) -> None:
    """A release that is needed again is installed again, and its database is rebuilt from Fossil."""
    for path in paths.inside("versions").iterdir():
        is_ours = path.name.startswith(".") or re.fullmatch(r"[0-9a-f]{64}(\.sqlite3)?", path.name)
        if is_ours and path.stem not in archives_in_use and time.time() - path.stat().st_mtime > _FRESH_SECONDS:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
