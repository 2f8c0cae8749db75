"""Copy an app's data folder out and back in. It is done in a container: the app chooses what its links lead to."""

import io
from pathlib import Path
from typing import IO

from ocxlib import site
from ocxlib.errors import OcxError
from ocxlib.protocol.schemas import Limits
from ocxlib.sandbox import probe, temp_workspace
from ocxlib.sandbox.container import Container

_ANY = 10**9


def pack(folder: Path, into: IO[bytes]) -> str:
    """Returns what it has to warn of."""
    return _run(
        folder, ["python3", "-IS", "-c", (Path(__file__).parent / "app_data_packer.py").read_text()], io.BytesIO(), into
    )


def unpack(folder: Path, tar: IO[bytes]) -> None:
    _run(folder, ["tar", "--extract", "--same-permissions", "--directory=/data"], tar, io.BytesIO())


def _run(folder: Path, command: list[str], stdin: IO[bytes], stdout: IO[bytes]) -> str:
    limits, errors = Limits(seconds=_ANY, disk_mb=_ANY, output_mb=_ANY), io.BytesIO()
    with temp_workspace.workspace({"/data": folder}) as workspace:
        container = Container(workspace, command, {}, limits, site.private_paths(), probe.sandbox_for(None))
        exit = container.run(stdin, stdout, str, errors=errors, pace=100)
    said = errors.getvalue().decode(errors="replace").strip()
    if exit.code != 0:
        raise OcxError(f"The data in {folder} cannot be copied. {exit.cause(limits)} {said}")
    return said
