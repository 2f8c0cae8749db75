"""A backup is a zip file, with `backup.json` beside the files as they lie in a data folder."""

import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from django.utils import timezone

from core.accounts.models import Token
from core.mirror import sync
from core.mirror.models import Project
from nodes.models import NodeStatus
from ocxlib import atomic_files, paths, site
from ocxlib.errors import OcxError
from ocxlib.fossil.repository import Repository
from releases.host import app_data

from .backup_restore import FORMAT, MANIFEST, TOKEN_FIELDS
from .models import Preference

_AS_THEY_ARE = (
    "secret-key",
    "releases/*/[!.]*.tar",
    "apps/ports.json",
    "apps/*/*/*secrets/[!.]*",
    "secrets/*/[!.]*",
    "keys/*/[!.]*",
    "remotes/*/[!.]*",
    "webhooks/[!.]*.json",
)


def write(path: Path) -> list[str]:
    """The file appears whole, with mode 600, or not at all. Returns the warnings."""
    try:
        with atomic_files.temporary(path.parent) as temporary, temporary.open("wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                warnings = list(_fill(archive))
            file.flush()
            os.fsync(file.fileno())
            temporary.replace(path)
    except OSError as error:
        raise OcxError(f"The backup cannot be written to {path}: {error.strerror}. Choose another path.") from error
    return warnings


def _fill(archive: zipfile.ZipFile) -> Iterator[str]:
    def member(name: str) -> IO[bytes]:
        return archive.open(name, "w", force_zip64=True)

    def add(name: str, path: Path) -> None:
        with path.open("rb") as source, member(name) as target:
            shutil.copyfileobj(source, target, 1 << 20)

    data, attached = paths.data(), site.load()
    projects = attached.projects[:1]
    for each in attached.projects[1:]:
        if fault := Project(name=each.name).fault:
            yield f"The project {each.name} is left out, so keep an earlier backup of it. {fault}"
        else:
            projects.append(each)
    for each in projects:
        with atomic_files.temporary(data, is_folder=True) as folder:
            _snapshot(Project.objects.get_or_create(name=each.name)[0], each.path, folder / "copy")
            add(f"projects/{each.name}.fossil", folder / "copy")
    # After the repositories: an archive is stored before the `staged` that names it.
    for path in (path for glob in _AS_THEY_ARE for path in sorted(data.glob(glob))):
        with suppress(FileNotFoundError):  # cleaned up meanwhile
            add(str(path.relative_to(data)), path)
    for app in sorted(data.glob("apps/*/*/data")):
        if any(app.iterdir()):
            with member(f"{app.relative_to(data)}.tar") as target:
                lines = app_data.pack(app, target).splitlines()
            yield from (f"App {app.parent.name} of {app.parent.parent.name}: {line}" for line in lines)
    manifest = {
        "format": FORMAT,
        "made": timezone.now(),
        "projects": [{"name": each.name, "url": each.url} for each in projects],
        "tokens": list(Token.objects.values(*TOKEN_FIELDS)),
        "nodes": dict(NodeStatus.objects.values_list("name", "digest")),
        "preferences": dict(Preference.objects.values_list("login", "topics")),
    }
    archive.writestr(MANIFEST, json.dumps(manifest, indent=2, default=str))


def _snapshot(project: Project, source: Path, target: Path) -> None:
    """Of a moment at which OCX is not in the middle of a write. Writers wait only for that moment."""
    with Repository(source) as repository, ExitStack() as reading:
        with sync.at_rest(project):
            reading.enter_context(repository.snapshot())
            repository.last_receipt()
        repository.copy_to(target)
