"""Each project's own SSH key. A forge takes a deploy key for one repository only."""

import shlex
import shutil
import subprocess
from pathlib import Path

from ocxlib import atomic_files, paths
from ocxlib.errors import OcxError

from . import remotes


def _key(project: str) -> Path:
    """It is made when it is first needed."""
    if not (shutil.which("ssh") and shutil.which("ssh-keygen")):
        raise OcxError("SSH is not installed on the server. Run scripts/setup, or use an https:// address.")
    folder = remotes.made_folder_of(project)
    with paths.turn(f"{project}.ssh-key"):
        if not (folder / "ssh-key").exists():
            with atomic_files.temporary(folder, is_folder=True) as temp:
                options = ["-q", "-t", "ed25519", "-N", "", "-C", f"ocx-{project}", "-f", str(temp / "ssh-key")]
                subprocess.run(["ssh-keygen", *options], check=True, stdin=subprocess.DEVNULL)
                for name in ("ssh-key.pub", "ssh-key"):
                    paths.write_privately(folder / name, (temp / name).read_bytes(), durable=True)
    return folder / "ssh-key"


def public(project: str) -> str:
    return _key(project).with_suffix(".pub").read_text().strip()


def _known_hosts(project: str) -> Path:
    return remotes.folder_of(project) / "known-hosts"


def forget_hosts(project: str) -> None:
    _known_hosts(project).unlink(missing_ok=True)


def command(project: str) -> str:
    """With none of the operator's own settings or keys. A host's key is trusted at first sight, and then must stay."""
    files = {"IdentityFile": _key(project), "UserKnownHostsFile": _known_hosts(project)}
    options = {name: '"{}"'.format(str(path).replace("%", "%%")) for name, path in files.items()}
    options |= {"IdentitiesOnly": "yes", "IdentityAgent": "none", "BatchMode": "yes", "LogLevel": "ERROR"}
    options |= {"StrictHostKeyChecking": "accept-new", "ConnectTimeout": "30"}
    return shlex.join(["ssh", "-F", "none", *(f"-o{name}={value}" for name, value in options.items())])
