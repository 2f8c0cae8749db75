"""Find out whether this machine can start each kind of container, by starting one."""

import io
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.protocol.schemas import Limits

from . import engines, oci, temp_workspace
from .base import Job, Sandbox
from .bubblewrap import Bubblewrap
from .container import Container
from .engines import Engine

_SWITCHES = {
    "kernel/apparmor_restrict_unprivileged_userns": (
        "1",
        "AppArmor forbids user namespaces, as Ubuntu 24.04 does by default. Allow them for bubblewrap alone: "
        "echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' "
        "| sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap",
    ),
    "kernel/unprivileged_userns_clone": (
        "0",
        "This host forbids user namespaces. Allow them: sudo sysctl kernel.unprivileged_userns_clone=1",
    ),
    "user/max_user_namespaces": (
        "0",
        "This host forbids user namespaces. Allow them: sudo sysctl user.max_user_namespaces=16384",
    ),
}
_works = False


def problem() -> str:
    """Why containers do not work, or nothing. Only success is remembered, so a fix needs no restart."""
    global _works
    if _works:
        return ""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed. Run scripts/setup, or install the package bubblewrap."
    try:
        message = _start_error(*_doing_nothing(None))
    except (OcxError, OSError) as error:
        return f"A container does not start: {error}"
    _works = not message
    return message and f"A container does not start ({message}). {advice_for(message, Path('/proc/sys'))}"


def _start_error(command: list[str], sandbox: Callable[[Job], Sandbox]) -> str:
    log = io.BytesIO()
    with temp_workspace.workspace() as workspace:
        exit = Container(workspace, command, {}, Limits(seconds=30), sandbox=sandbox).run(io.BytesIO(), log, str)
    return "" if exit.code == 0 else engines.error_text(log.getvalue()) or "it said nothing"


def network_problem(engine: Engine | None = None) -> str:
    """Why a program could not connect to its `limits.network` without the proxy, or nothing."""
    command, sandbox = _doing_nothing(engine)
    limits = Limits(seconds=30, network=["example.invalid"])
    with temp_workspace.workspace() as workspace:
        container = Container(workspace, command, {}, limits, sandbox=sandbox)
        container.run(io.BytesIO(), io.BytesIO(), str)
    return container.network_problem


def _doing_nothing(engine: Engine | None) -> tuple[list[str], Callable[[Job], Sandbox]]:
    if not engine:
        return ["true"], Bubblewrap
    return [*oci.python(), "-IS", "-c", ""], partial(oci.Oci, engine=engine, image=engines.EMPTY_IMAGE)


def check_engines() -> tuple[list[Engine], str]:
    """Those that work, and why the others do not. The first is used from now on."""
    working, errors = [], []
    with paths.Lock(paths.inside("locks") / "engines"):
        for name in engines.installed():
            try:
                working.append(_working_engine(name))
            except (OcxError, OSError) as error:
                errors.append(f"{name} does not work. {error}")
        working[0].save(_chosen()) if working else _chosen().unlink(missing_ok=True)
    none = "OCX_ENGINE names none that is installed." if os.environ.get("OCX_ENGINE") else ""
    none = none or "Neither Podman nor Docker is there. Install the packages podman, runc and uidmap."
    return working, " ".join(errors) or none * (not working)


def _working_engine(name: str) -> Engine:
    for engine in engines.configurations(name):
        try:
            engine.provide_empty_image()
            message = _start_error(*_doing_nothing(engine))
        except OcxError as error:
            message = str(error)
        if not message:
            return engine
    raise OcxError(message)


def _chosen() -> Path:
    """For the other processes of this data folder, which need not each check it again."""
    return paths.inside("locks") / "engine.json"


def _needed() -> Path:
    return paths.inside("locks") / "engine.needed"


def was_engine_needed() -> bool:
    """Whether anything of this data folder has ever had an image: a pipeline's job or an app may, with no pattern."""
    return _needed().exists()


def note_engine_needed() -> None:
    _needed().touch()


def engine() -> Engine:
    note_engine_needed()
    if (chosen := Engine.saved(_chosen())) and chosen.name in engines.installed():
        return chosen
    working, error = check_engines()
    if not working:
        raise OcxError(f"It needs an engine for its image. {error}")
    return working[0]


def sandbox_for(image: str | None) -> Callable[[Job], Sandbox]:
    if image:
        return partial(oci.Oci, engine=engine(), image=image)
    if error := problem():
        raise OcxError(error)
    return Bubblewrap


def advice_for(message: str, sysctl: Path) -> str:
    if "Unknown option" in message:
        return "Install bubblewrap 0.8 or newer."
    if "source path" in message:
        return "The containers' account cannot reach the scratch folder. Set OCX_SCRATCH to one that it can."
    for name, (forbidding, advice) in _SWITCHES.items():
        if (sysctl / name).exists() and (sysctl / name).read_text().strip() == forbidding:
            return advice
    return "This host, or a container around OCX, forbids user namespaces. Allow them, or run the node elsewhere."
