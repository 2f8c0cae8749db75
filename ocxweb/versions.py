"""OCX's own releases on this machine: each installed in `versions/`, and which one the server runs.

Every version reads `state.json`, so its fields may only be added to.
"""

import os
import platform
import re
import secrets
import shutil
import subprocess
import sys
import tarfile
import time
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from . import archives, folders
from .errors import OcxError
from .protocol.strict_json import storable
from .protocol.words import INSTALLED, RELEASE_BYTES

_SYSTEM_PYTHON = "/usr/bin/python3"
"""The only one that a container has, so it is the one that builds and previews."""
_SELDOM_IMPORTED = r"/(tests?|locale|gis|lexers)/"
_FRESH_SECONDS = 3600


class Version(BaseModel):
    """By default, the OCX that the operator installed."""

    release: str = Field(INSTALLED, pattern=r"^[0-9a-f]+$")
    archive: str = Field("", pattern=r"^[0-9a-f]*$")

    def __str__(self) -> str:
        return f"release {self.release[:10]}" if self.archive else "the installed version"

    @property
    def folder(self) -> Path:
        return folders.inside("versions") / self.archive

    @property
    def command(self) -> list[str]:
        """Only the installed version knows where the installed version is."""
        return [str(self.folder / "bin/python") if self.archive else sys.executable, "-P", "-m", "ocxweb"]

    @property
    def database(self) -> Path:
        """As it was when the server last left this version."""
        return folders.inside("versions") / f"{self.archive or 'installed'}.sqlite3"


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
        folders.inside("versions")
        folders.write_privately(folders.data() / folders.VERSIONS_STATE, self.model_dump_json(indent=2) + "\n")


def load() -> State:
    path = folders.data() / folders.VERSIONS_STATE
    try:
        return State.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return State()
    except ValidationError as error:
        raise OcxError(f"{path} is not valid: {error.errors()[0]['msg']}. Correct the file.") from error


def install(project: str, version: Version) -> None:
    """Unpacks the release's wheels into a virtual environment. None of their code runs: no one has accepted it yet."""
    if version.folder.exists():
        version.folder.touch()
        return
    draft = folders.inside("versions") / f".{secrets.token_hex(8)}"
    try:
        _python("-m", "venv", "--without-pip", draft)
        (packages,) = draft.glob("lib/python3.*/site-packages")
        with archives.verified(project, version.archive) as tar:
            _unpack_wheels(tar, packages)
        with suppress(subprocess.CalledProcessError):  # a package may ship a file that is no valid Python
            _python("-m", "compileall", "-qq", "-j0", "-x", _SELDOM_IMPORTED, "-d", ".", packages)
        subprocess.run(["chmod", "-R", "a+rX", draft], check=True)  # for the preview's account
        os.sync()
        draft.rename(version.folder)
    except (OSError, subprocess.CalledProcessError) as error:
        if not version.folder.exists():  # or another process was quicker
            raise OcxError(f"It cannot be installed: {error}. Mend that, and try again.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _python(*arguments: str | Path) -> None:
    subprocess.run([_SYSTEM_PYTHON, "-I", "-S", *arguments], check=True, capture_output=True)


def _unpack_wheels(tar: tarfile.TarFile, packages: Path) -> None:
    python, room = packages.parent.name, RELEASE_BYTES
    for member in tar:
        content = tar.extractfile(member) if member.isreg() and member.name.endswith(".whl") else None
        if not content:
            continue
        name = storable(member.name[:200])
        if not _fits(member.name, python):
            raise OcxError(f"{name} is not for {python} on {platform.machine()}, which this machine has.")
        try:
            with zipfile.ZipFile(content) as wheel:
                room -= sum(each.file_size for each in wheel.infolist())
                if room < 0:
                    raise OcxError(f"Its wheels hold more than {RELEASE_BYTES >> 20:,} MiB. Build less.")
                wheel.extractall(packages)
        except zipfile.BadZipFile as error:
            raise OcxError(f"{name} is no wheel. Correct the build, and stage again.") from error
    if not (packages / "ocxweb/versions.py").is_file():
        raise OcxError(
            'The archive has no wheel of an OCX that can be upgraded. Check the checkout, "build" and "folder".'
        )


def _fits(wheel: str, python: str) -> bool:
    tags = re.search(r"-([^-]+)-([^-]+)\.whl$", wheel)
    own_abi = python.replace("python", "cp").replace(".", "")
    return bool(tags and tags[1] in ("none", "abi3", own_abi) and re.search(f"^any$|{platform.machine()}", tags[2]))


def prune(archives_in_use: Collection[str]) -> None:
    """A release that is needed again is installed again, and its database is rebuilt from Fossil."""
    for path in folders.inside("versions").iterdir():
        is_ours = path.name.startswith(".") or re.fullmatch(r"[0-9a-f]{64}(\.sqlite3)?", path.name)
        if is_ours and path.stem not in archives_in_use and time.time() - path.stat().st_mtime > _FRESH_SECONDS:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
