"""Copies of a served app's data, each taken before something that changes it at a stroke."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ocxlib import atomic_files, paths
from ocxlib.errors import OcxError

from . import app_data, logs, state_files
from .app_data_packer import LEFT_OUT
from .spec import Spec, folder_of

KEPT = 10


class Snapshot(BaseModel):
    name: str
    """The hash of the accept or the rollback that took it."""
    at: datetime
    bytes: int
    cause: Literal["migrate", "restore"]
    release: str
    """The one that was about to be served."""
    served: str
    """The one that was being served, if any."""


def _folder(project: str, app: str) -> Path:
    return folder_of(project, app, "snapshots")


def of(project: str, app: str) -> list[Snapshot]:
    """The newest first."""
    found = (state_files.read(Snapshot, path) for path in _folder(project, app).glob("[!.]*.json"))
    return sorted(filter(None, found), key=lambda each: each.at, reverse=True)


def take(spec: Spec, name: str, cause: Literal["migrate", "restore"], served: str) -> None:
    folder, at = _folder(*spec.app_key), datetime.now(UTC)
    try:
        spec.data.mkdir(exist_ok=True)
        with atomic_files.temporary(folder) as temporary, temporary.open("wb") as file:
            if warnings := app_data.pack(spec.data, file):
                logs.note(spec, warnings)
            if left_out := next((line for line in warnings.splitlines() if line.endswith(LEFT_OUT)), ""):
                raise OcxError(f"Its data cannot be snapshotted whole: {left_out} Mend that with `ocx app exec`.")
            file.flush()
            os.fsync(file.fileno())
            taken = Snapshot(name=name, at=at, bytes=file.tell(), cause=cause, release=spec.release, served=served)
            temporary.replace(folder / f"{name}.tar")
        paths.write_privately(folder / f"{name}.json", taken.model_dump_json(), durable=True)
        logs.note(spec, f"Its data is kept as snapshot {name[:10]}.")
    except OSError as error:
        raise OcxError(f"Its data cannot be snapshotted: {error.strerror}. Fix that, and ask again.") from error


def prune(project: str, app: str) -> None:
    """Each cause has its own count, so that migrations never push out the data that a restore replaced."""
    for cause in ("migrate", "restore"):
        for old in [each for each in of(project, app) if each.cause == cause][KEPT:]:
            for end in ("json", "tar"):
                (_folder(project, app) / f"{old.name}.{end}").unlink(missing_ok=True)


def unpack(spec: Spec, name: str, into: Path) -> None:
    if name not in (each.name for each in of(*spec.app_key)):
        raise OcxError(f"{spec.app} has no snapshot {name[:10]}. Its page lists those that are kept.")
    into.mkdir()
    with (_folder(*spec.app_key) / f"{name}.tar").open("rb") as file:
        app_data.unpack(into, file)
