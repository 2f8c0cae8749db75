"""A machine of the test's own: namespaces in which every process, port and small disk is one that it made."""

import os
import subprocess
import sys
from pathlib import Path

DISKS = ("repository", "server", "node", "scratch")
INODES = 20_000
_TOP = Path(__file__).parents[2]


def run_inside(folder, *arguments):
    """Runs this command again in there, and returns its status. Whatever is left ends with it."""
    is_root, script = os.geteuid() == 0, ["set -e", "PATH=$PATH:/usr/sbin ip link set lo up"]
    for name in DISKS:
        (folder / name).mkdir()
        script.append(f'mount -t tmpfs -o size=256m,nr_inodes={INODES},mode=711 tmpfs "$0/{name}"')
    # The shell stays as process 1, and reaps the orphans.
    script.append('"$@" || exit')
    unshare = ["unshare", *([] if is_root else ["--map-root-user"]), "--net", "--pid", "--mount-proc", "--kill-child"]
    as_oneself = [] if is_root else ["unshare", f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
    command = [*unshare, "sh", "-c", "\n".join(script), folder, *as_oneself, sys.executable, "-m", "tests.chaos"]
    return subprocess.run(
        ["setpriv", "--pdeathsig", "KILL", *command, "--inside", folder, *arguments], cwd=_TOP
    ).returncode
