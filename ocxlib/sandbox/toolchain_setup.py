"""The part of an install that runs the packages' own code. It runs once, in a container with no network."""

import io
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.protocol.schemas import Limits

from . import engines, probe, temp_workspace
from .base import HOME
from .container import Container
from .workspace import TOOLCHAIN, Toolchain, Workspace

_LOCAL = f"{HOME}/.local"
"""The toolchain is read-only, so pip, npm and gem install here."""
_BASE = {"CONDA_PREFIX": TOOLCHAIN, "NPM_CONFIG_PREFIX": _LOCAL, "PATH": f"{TOOLCHAIN}/bin:{_LOCAL}/bin"}
_OF_THE_SHELL = ("_", "SHLVL", "PWD", "OLDPWD", "HOME")
# Python could not store its bytecode later, and pip alone would take a second longer to start each time.
_SCRIPT = r"""
env -0 >&3
for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script"; done
printf '\0' >&3; env -0 >&3
for library in "$CONDA_PREFIX"/lib/python3.*/; do
  [ -L "${library%/}" ] || PYTHONPYCACHEPREFIX=/src "$CONDA_PREFIX/bin/python" -m compileall -qq -j0 \
    --invalidation-mode unchecked-hash -x '/(tests?|idlelib|lib2to3)/' "$library"
done
exit 0
"""


def finish(files: Path, image: str | None, stop_note: Callable[[], str]) -> dict[str, str]:
    """Returns the variables that activating it sets. Its PATH is only what goes before the container's own."""
    variables = dict(_BASE)
    for path in sorted(files.glob("etc/conda/env_vars.d/*.json")):
        with suppress(ValueError, AttributeError):
            if path.resolve().is_relative_to(files):
                variables |= {name: str(value) for name, value in json.loads(path.read_bytes()).items()}
    if not any(files.glob("etc/conda/activate.d/*.sh")) and not (files / "bin/python").exists():
        return variables
    output, errors = io.BytesIO(), io.BytesIO()
    with temp_workspace.workspace() as workspace:
        workspace.toolchain = Toolchain(files, variables, b"")
        # The scripts are written for bash. An image stands in only where bubblewrap does not work.
        command = ["/bin/sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$0" 3>&1 >&2', _SCRIPT]
        sandbox = probe.sandbox_for(image if probe.problem() else None)
        limits, hidden = Limits(seconds=900, output_mb=16), [paths.data(), paths.scratch()]
        container = Container(workspace, command, {}, limits, hidden, sandbox, is_logged=False)
        exit = container.run(io.BytesIO(), output, stop_note, errors=errors)
        before, _, after = os.fsdecode(output.getvalue()).partition("\0\0")
        if not exit.stop and (exit.code != 0 or not after):
            said = engines.error_text(errors.getvalue())
            raise OcxError(f"Its packages' activation scripts failed. {exit.cause(limits)} Ask for others. {said}")
        _add_bytecode(workspace, files)
    old = _variables(before)
    for name, value in _variables(after).items():
        if name == "PATH":
            variables[name] = ":".join(each for each in value.split(":") if each.startswith((TOOLCHAIN, HOME)))
        elif value != old.get(name) and name not in _OF_THE_SHELL and "BACKUP" not in name:
            variables[name] = value
    return variables | ({"GEM_PATH": variables["GEM_HOME"], "GEM_HOME": _LOCAL} if "GEM_HOME" in variables else {})


def _variables(printed: str) -> dict[str, str]:
    return {name: value for name, _, value in (each.partition("=") for each in printed.split("\0")) if name}


def _add_bytecode(workspace: Workspace, files: Path) -> None:
    for entry in workspace.entries([]):
        made = Path("/", entry.name)
        if made.suffix == ".pyc" and entry.mode != "l" and made.is_relative_to(TOOLCHAIN):
            folder = (files / made.parent.relative_to(TOOLCHAIN) / "__pycache__").resolve()
            if folder.is_relative_to(files) and folder.parent.is_dir():
                folder.mkdir(exist_ok=True)
                (folder / made.name).unlink(missing_ok=True)  # it may be a hard link into the downloads
                with entry.open() as source:
                    (folder / made.name).write_bytes(source.read())
