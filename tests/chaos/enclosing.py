"""A machine of the test's own: namespaces in which every process, port and small disk is one that it made."""

import os
import subprocess
import sys
from pathlib import Path

DISKS = ("repository", "server", "node", "scratch")
_TOP = Path(__file__).parents[2]


def run_inside(folder, module, *arguments, runs=0):
    """Runs a module of Python's in there, and returns its status. Whatever is left ends with it.

    The disks grow with the number of runs that they must hold.
    """
    is_root, script = os.geteuid() == 0, ["set -e", "PATH=$PATH:/usr/sbin ip link set lo up"]
    room = f"size={256 + runs // 20}m,nr_inodes={20_000 + 4 * runs}"
    for name in DISKS:
        (folder / name).mkdir()
        script.append(f'mount -t tmpfs -o {room},mode=711 tmpfs "$0/{name}"')
    # The shell stays as process 1, and reaps the orphans.
    script.append('"$@" || exit')
    unshare = ["unshare", *([] if is_root else ["--map-root-user"]), "--net", "--pid", "--mount-proc", "--kill-child"]
    as_oneself = [] if is_root else ["unshare", f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
    command = [*unshare, "sh", "-c", "\n".join(script), folder, *as_oneself, sys.executable, "-m", module]
    return subprocess.run(["setpriv", "--pdeathsig", "KILL", *command, *arguments], cwd=_TOP).returncode
