"""The program that a pattern's `install` brings. It is kept like a toolchain: installed once, and never changed."""

import io
import json
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.protocol import output
from ocxlib.protocol.schemas import Limits
from ocxlib.protocol.toolchains import Install

from . import probe, temp_workspace, toolchains
from .base import PATH
from .bubblewrap import TRUST
from .container import Container
from .workspace import PROGRAM, Toolchain, container_uid

_SECONDS = 1800
_SHOWN_CHARACTERS = 1200


def installed(install: Install, image: str | None, disk_mb: int, stop_note: Callable[[], str]) -> Toolchain:
    """Raises toolchains.Stopped."""
    solution = toolchains.solved(install.packages, stop_note) if install.packages else b""
    recipe = json.dumps([install.model_dump(), image, solution.decode()], sort_keys=True).encode()
    try:
        return toolchains.kept(recipe, partial(_install, install, solution, image, disk_mb, stop_note), stop_note)
    except toolchains.Stopped:
        raise
    except OcxError as error:
        raise OcxError(f'Its "install" failed. {error}') from error


def _install(
    install: Install, solution: bytes, image: str | None, disk_mb: int, stop_note: Callable[[], str], temp: Path
) -> dict[str, str]:
    """The script sees no checkout, secret or home, so nothing that a run has made can reach it."""
    files = temp / "files"
    files.mkdir()
    if solution:
        toolchains.unpack(solution, linked := temp / "linked", PROGRAM, disk_mb, stop_note)
        # They are hard links into the downloads, which the script must not be able to change.
        if subprocess.run(["cp", "-a", f"{linked}/.", str(files)]).returncode:
            raise OcxError("Its packages cannot be copied. Check the node's disk.")
        subprocess.run(["rm", "-rf", str(linked)], check=True)
    _give(files, container_uid())
    limits, log = Limits(seconds=_SECONDS, disk_mb=disk_mb, output_mb=16, network=install.network), io.BytesIO()
    env = {"PATH": f"{PROGRAM}/bin:{PATH}"} | ({} if image else TRUST) | install.env
    with temp_workspace.workspace({PROGRAM: files}) as workspace:
        hidden, sandbox = [paths.data(), paths.scratch()], probe.sandbox_for(image)
        container = Container(workspace, ["/bin/sh", "-ec", install.run], env, limits, hidden, sandbox)
        exit = container.run(io.BytesIO(), log, stop_note)
    if exit.stop:
        raise toolchains.Stopped(exit.stop)
    is_empty = not any(files.iterdir())  # the shell does not see a download fail that is piped into another
    if exit.code != 0 or exit.limit or is_empty:
        blocked = ", ".join(container.host_filter.blocked)
        advice = f' These hosts were blocked: {blocked}. An admin can add them to "install.network".' * bool(blocked)
        said = " ".join(output.last_lines(log.getvalue()).split())[-_SHOWN_CHARACTERS:]
        cause = exit.cause(limits) if exit.code != 0 or exit.limit else f"It put nothing into {PROGRAM}."
        raise OcxError(f"{cause}{advice} Its last output: {said or 'none'}")
    _give(files, container_uid() and os.geteuid())
    return {}


def _give(folder: Path, owner: int | None) -> None:
    if owner is not None:
        subprocess.run(["chown", "-hR", f"{owner}:{owner}", str(folder)], check=True)
