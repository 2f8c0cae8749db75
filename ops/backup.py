"""A backup is a zip file, with `backup.json` beside the files as they lie in a data folder."""

import json
import logging
import os
import shutil
import sqlite3
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from django.db import connection
from django.utils import timezone

from core.accounts.models import Token
from core.cli import set_up_django
from core.mirror import sync
from core.mirror.models import Outgoing, Project
from nodes.models import NodeStatus, SealedSecret
from ocxlib import atomic_files, disks, paths, site
from ocxlib.errors import Busy, Corrupt, OcxError
from ocxlib.fossil.repository import Repository
from releases.host import app_data, switch_records
from releases.models import Request

from .backup_restore import FORMAT, MANIFEST, SEALED_FIELDS, TOKEN_FIELDS
from .models import Preference

_MEMORY = Path("/dev/shm")
_SWITCH_SECONDS = 3600
_AS_THEY_ARE = (
    "secret-key",
    "releases/*/[!.]*.tar",
    "apps/ports.json",
    "apps/*/*/*secrets/[!.]*",
    "secrets/*/[!.]*",
    "nodes/*/key",
    "keys/*/[!.]*",
    "remotes/*/[!.]*",
    "webhooks/[!.]*.json",
)

log = logging.getLogger(__name__)


@dataclass
class Written:
    path: Path
    warnings: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """Why, by project."""


def write(path: Path) -> Written:
    """The file appears whole, with mode 600, or not at all. One that lacks a project goes beside an earlier one."""
    try:
        with atomic_files.temporary(path.parent) as temporary, temporary.open("wb") as file:
            written = _write_between_switches(file, path)
            file.flush()
            os.fsync(file.fileno())
            if written.left_out and path.exists():
                written.path = path.with_stem(f"{path.stem}.incomplete")
            temporary.replace(written.path)
    except OSError as error:
        if (named := Path(error.filename or path)).is_relative_to(paths.data()) and named.parent != path.parent:
            raise OcxError(f"The backup cannot use {named}: {error.strerror}. Correct that, and try again.") from error
        raise OcxError(f"The backup cannot be written to {path}: {error.strerror}. Choose another path.") from error
    return written


def _write_between_switches(file: IO[bytes], path: Path) -> Written:
    """It would otherwise pair an app's old release with its migrated data. A rollback must not wait for a backup."""
    deadline = time.monotonic() + _SWITCH_SECONDS
    while True:
        for each in _worth_waiting_for(_switching(), deadline):
            log.warning("The backup waits for the switch of %s in %s.", each.spec.app, each.spec.project)
        while _worth_waiting_for(_switching(), deadline):
            time.sleep(0.2)
        written, before = Written(path), switch_records.everyones()
        unfinished = _switching()
        file.truncate(file.seek(0))
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, _roomy_scratch():
            written.warnings += _fill(archive, path.parent, written.left_out)
        switched = [each for each in switch_records.everyones() if each in unfinished or each not in before]
        if not _worth_waiting_for(switched, deadline):
            break
    written.warnings += (
        f"App {each.spec.app} of {each.spec.project} was being switched, so its data in this backup may not fit its "
        "release. Back up again once OCX has answered the accept or the rollback."
        for each in switched
    )
    return written


def _switching() -> list[switch_records.Record]:
    """Until Fossil has the answer, it names the old release. A mirror that is being rebuilt cannot tell."""
    before = set(Project.objects.filter(ready=True).values_list("name", "generation"))
    unanswered = set(Request.objects.filter(answer="").values_list("hash", flat=True))
    whole = {name for name, _ in before & set(Project.objects.filter(ready=True).values_list("name", "generation"))}
    records = (each for each in switch_records.everyones() if each.spec.project in site.load().names)
    return [
        each
        for each in records
        if each.step not in ("done", "failed") or each.request in unanswered or each.spec.project not in whole
    ]


def _worth_waiting_for(records: list[switch_records.Record], deadline: float) -> list[switch_records.Record]:
    """Only a running app host moves a switch on, and only a repository that can be written takes its answer."""
    if not records or time.monotonic() > deadline or not paths.is_locked("locks/apps") or disks.full():
        return []
    writable = {each.name for each in Project.readable() if not (each.held_up or each.is_unwritable)}
    return [each for each in records if each.spec.project in writable]


@contextmanager
def database_at_hand(spare: Path) -> Iterator[None]:
    """Sets Django up, with a copy of the database in `spare` if its disk is too full to open it."""
    with ExitStack() as stack:
        try:
            set_up_django()
        except OcxError as error:
            if connection.vendor != "sqlite" or not disks.is_cause_of(error):
                raise
            connection.settings_dict["NAME"] = stack.enter_context(_copied(connection.settings_dict["NAME"], spare))
            stack.callback(connection.close)
        yield


@contextmanager
def _copied(database: Path, spare: Path) -> Iterator[Path]:
    """SQLite needs room to open a file that no one has open. No one is writing it then, so a plain copy is whole."""
    files = [each for each in (database, Path(f"{database}-wal")) if each.exists()]
    before = [each.stat().st_mtime_ns for each in files]
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(atomic_files.temporary(spare, is_folder=True))
            for each in files:
                shutil.copyfile(each, folder / each.name)
            if before != [each.stat().st_mtime_ns for each in files]:
                raise OcxError(f"{database} changed while it was copied. Try again.")
        except OSError as error:
            raise OcxError(f"{database} cannot be copied to {spare}: {error.strerror}. Choose another path.") from error
        yield folder / database.name


@contextmanager
def _roomy_scratch() -> Iterator[None]:
    """An app's data is packed in a container, which needs a workspace."""
    if not disks.is_full(before := paths.scratch_parent()):
        yield
        return
    with atomic_files.temporary(_MEMORY, is_folder=True) as folder:
        folder.chmod(0o711)
        os.environ["OCX_SCRATCH"] = str(folder)
        try:
            yield
        finally:
            os.environ["OCX_SCRATCH"] = str(before)


def _fill(archive: zipfile.ZipFile, spare: Path, left_out: dict[str, str]) -> Iterator[str]:
    """Yields warnings. `spare` is a folder on the backup's own disk."""

    def member(name: str) -> IO[bytes]:
        return archive.open(name, "w", force_zip64=True)

    def add(name: str, path: Path) -> None:
        with path.open("rb") as source, member(name) as target:
            shutil.copyfileobj(source, target, 1 << 20)

    data, attached = paths.data(), site.load()
    projects: list[site.Attached] = []
    for each in attached.projects:
        with ExitStack() as stack:
            try:
                repository = stack.enter_context(_opened(each.path, spare))
                has_room = not disks.is_low(data, each.path.stat().st_size)
                folder = stack.enter_context(atomic_files.temporary(data if has_room else spare, is_folder=True))
                _snapshot(each.name, repository, copy := folder / "copy")
            except (Busy, Corrupt) as error:
                if not projects:  # nothing could be restored without the home project
                    raise
                left_out[each.name] = str(error)
                continue
            add(f"projects/{each.name}.fossil", copy)
            projects.append(each)
    if disks.full() and Outgoing.objects.exists():
        yield "Some of OCX's writes wait for room on the disk, and are not in this backup."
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
        "left_out": sorted(left_out),
        "codes": site.load().codes,
        "tokens": list(Token.objects.values(*TOKEN_FIELDS)),
        "nodes": dict(NodeStatus.objects.values_list("name", "digest")),
        "node_keys": dict(NodeStatus.objects.values_list("name", "key")),
        "sealed_secrets": [
            each | {"sealed": each["sealed"].hex()} for each in SealedSecret.objects.values("at", *SEALED_FIELDS)
        ],
        "preferences": dict(Preference.objects.values_list("login", "topics")),
    }
    archive.writestr(MANIFEST, json.dumps(manifest, indent=2, default=str))


@contextmanager
def _opened(path: Path, spare: Path) -> Iterator[Repository]:
    with ExitStack() as stack:
        try:
            repository = Repository(path)
        except OcxError as error:
            if not (disks.is_cause_of(error) and disks.is_full(path)):
                raise
            repository = Repository(stack.enter_context(_copied(path, spare)))
        yield stack.enter_context(repository)


def _snapshot(name: str, repository: Repository, target: Path) -> None:
    """Of a moment at which OCX is not in the middle of a write. Writers wait only for that moment.

    On a full disk it writes nothing, not even what OCX has yet to push.
    """
    with ExitStack() as reading:
        project = None if disks.full() else Project.objects.filter(name=name, ready=True).first()
        with sync.at_rest(project) if project else nullcontext():  # OCX writes nothing to one that it is rebuilding
            reading.enter_context(repository.snapshot())
            repository.last_receipt()
        try:
            repository.copy_to(target)
        except sqlite3.OperationalError as error:
            raise OcxError(f"{name} cannot be copied to {target.parents[1]}: {error}. Make room there.") from None
