"""Find out whether this machine can start a container, by starting one."""

import io
import secrets
import shutil
from pathlib import Path

from ocxweb import folders
from ocxweb.errors import OcxError
from ocxweb.protocol.shapes import Limits

from .container import Container, clean_up
from .workspace import Workspace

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
_proven = False


def problem() -> str:
    """Why containers do not work, or nothing. Only success is remembered, so a cure needs no restart."""
    global _proven
    if _proven:
        return ""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed. Run scripts/setup, or install the package bubblewrap."
    workspace, log = Workspace(folders.scratch() / secrets.token_hex(16)), io.BytesIO()
    try:
        workspace.create()
        _proven = Container(workspace, ["true"], {}, Limits(seconds=30)).run(io.BytesIO(), log, lambda: "").code == 0
    except (OcxError, OSError) as error:
        return f"A container does not start: {error}"
    finally:
        clean_up(workspace)
    said = " ".join(log.getvalue().decode(errors="replace").split())[:300]
    return "" if _proven else f"A container does not start ({said}). {cure(said, Path('/proc/sys'))}"


def cure(said: str, sysctl: Path) -> str:
    if "Unknown option" in said:
        return "Install bubblewrap 0.8 or newer."
    if "source path" in said:
        return "The containers' account cannot reach the scratch folder. Set OCX_SCRATCH to one that it can."
    for name, (forbidding, advice) in _SWITCHES.items():
        if (sysctl / name).exists() and (sysctl / name).read_text().strip() == forbidding:
            return advice
    return "This host, or a container around OCX, forbids user namespaces. Allow them, or run the node elsewhere."
