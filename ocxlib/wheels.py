"""Make a virtual environment from a release's wheels. None of their code runs: no one has accepted it yet."""

import platform
import re
import subprocess
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

from .errors import OcxError
from .protocol.constants import RELEASE_BYTES
from .protocol.strict_json import storable

_SYSTEM_PYTHON = "/usr/bin/python3"
"""The only one that a container has, so it is the one that builds and previews."""
_SELDOM_IMPORTED = r"/(tests?|locale|gis|lexers)/"


def install(tar: tarfile.TarFile, folder: Path) -> None:
    """Returns once it is on the disk."""
    _python("-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/python3.*/site-packages")
    _unpack_wheels(tar, packages)
    with suppress(subprocess.CalledProcessError):  # a package may ship a file that is no valid Python
        _python("-m", "compileall", "-qq", "-j0", "-x", _SELDOM_IMPORTED, "-d", ".", packages)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)  # for the preview's account
    subprocess.run(["sync", "--file-system", folder], check=True)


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
