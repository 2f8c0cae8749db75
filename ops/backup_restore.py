"""Fill an empty data folder from a backup. Django is loaded only once the backup's key is in place."""

import json
import re
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any

from core.cli import load_django, naming_database, set_up_django
from core.progress import progress_bars
from ocxlib import paths, site
from ocxlib.errors import OcxError
from ocxlib.sandbox.workspace import Workspace
from releases.host import app_data

FORMAT = 1
MANIFEST = "backup.json"
TOKEN_FIELDS = ("digest", "login", "uid", "name", "read_only", "local", "memory_write", "project", "created", "expires")
SEALED_FIELDS = ("node_id", "project", "pattern", "name", "key", "sealed", "by")
_KNOWN = re.compile(
    r"secret-key|(projects|releases|apps|secrets|keys|remotes|webhooks)(/\w[\w.-]*)+|nodes/\w[\w.-]*/key", re.ASCII
)
_LEFTOVERS = ("lost+found", "fossil", "locks", "secret-key")
"""A file system, or another `ocx` command, leaves these in a folder that was never used."""
_APP_DATA = re.compile(r"apps/[^/]+/[^/]+/data\.tar")


def restore(path: Path) -> dict[str, Any]:
    """Returns the manifest. If it fails, the folder is left empty."""
    data, marker = paths.data(), paths.data() / paths.RESTORING
    paths.require_owner(data)
    used = (each for each in data.iterdir() if each.name not in _LEFTOVERS)
    if not (was_begun := marker.exists()) and any(not each.is_dir() or any(each.iterdir()) for each in used):
        raise OcxError(f"{data} is not empty, and nothing was changed. Set OCX_DATA to a new folder.")
    data.chmod(0o700)
    if not (lock := paths.Lock.if_free(marker)):
        raise OcxError(f"Another `ocx restore` is filling {data}. Wait for it to end.")
    with lock:
        if was_begun:  # by a restore that was killed
            if path.resolve().is_relative_to(data) or not zipfile.is_zipfile(path):
                raise OcxError(f"{path} is no backup, or lies in {data}, which would be emptied. Nothing was changed.")
            _empty(data)
        (data / "secret-key").unlink(missing_ok=True)  # nothing has used it, and the backup has its own
        try:
            manifest = _unpack(path, data)
            _mirror(manifest, data)
        except BaseException:
            _empty(data)
            marker.unlink()
            raise
        marker.unlink()
    return manifest


def _empty(data: Path) -> None:
    for each in data.iterdir():
        if each.name not in ("lost+found", paths.RESTORING):
            Workspace(each).remove()


def _unpack(path: Path, data: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = dict(json.loads(archive.read(MANIFEST)))
            if manifest["format"] > FORMAT:
                raise OcxError(f"{path} was made by a newer OCX. Restore it with that version.")
            for name in archive.namelist():
                with archive.open(name) as source:  # only this finds out that a name is damaged
                    if not _KNOWN.fullmatch(name):
                        continue
                    if _APP_DATA.fullmatch(name):
                        app_data.unpack(paths.inside(name.removesuffix(".tar")), source)
                        continue
                    paths.inside(str(Path(name).parent))
                    (data / name).touch(0o600)
                    with (data / name).open("wb") as target:
                        shutil.copyfileobj(source, target, 1 << 20)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ValueError, TypeError) as error:
        raise OcxError(f"{path} is no backup of OCX's, or is damaged ({error}). Choose another.") from error
    except OSError as error:
        raise OcxError(f"{path} cannot be unpacked: {error.strerror}. Fix that, and try again.") from error
    return manifest


def _mirror(manifest: dict[str, Any], data: Path) -> None:
    load_django()
    from django.db import connection, transaction

    from core.accounts.models import Token
    from core.mirror import repository_setup, sync
    from core.mirror.models import Project
    from nodes.models import NodeStatus, SealedSecret

    from .models import Preference

    with naming_database():  # before it is migrated, since an earlier version may be running on it
        if Project._meta.db_table in connection.introspection.table_names() and Project.objects.exists():
            raise OcxError("The database at DATABASE_URL is in use, and nothing was changed. Name an empty one.")
    set_up_django(migrate=True, needs_project=False)
    restored = site.Site(variables=site.lasting_variables(), codes=manifest.get("codes", {}))
    for each in manifest["projects"]:
        restored.add(data / f"projects/{each['name']}.fossil")
    restored.save()
    with transaction.atomic():
        for given in manifest["tokens"]:
            token = Token.objects.create(**{name: given[name] for name in TOKEN_FIELDS})
            Token.objects.filter(pk=token.pk).update(created=given["created"])
        keys = manifest.get("node_keys", {})
        NodeStatus.objects.bulk_create(
            NodeStatus(name=name, digest=digest, key=keys.get(name, "")) for name, digest in manifest["nodes"].items()
        )
        for given in manifest.get("sealed_secrets", []):
            fields = {name: given[name] for name in SEALED_FIELDS} | {"sealed": bytes.fromhex(given["sealed"])}
            SealedSecret.objects.filter(pk=SealedSecret.objects.create(**fields).pk).update(at=given["at"])
        chosen = manifest.get("preferences", {})
        Preference.objects.bulk_create(Preference(login=login, topics=topics) for login, topics in chosen.items())
        for each in restored.projects:
            repository_setup.attach(each.path, [])
            with progress_bars(each.name, transient=True) as progress:
                sync.rebuild(Project.objects.create(name=each.name), progress)
