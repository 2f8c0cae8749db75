"""Start `git` with none of the operator's settings, hooks or credentials."""

import os
import re
import shutil
import subprocess
from pathlib import Path

_OLDEST = (2, 38)
"""It has `merge-tree --write-tree`."""
NO_REPOSITORY = Path(os.devnull)


def environment(store: Path) -> dict[str, str]:
    return {"PATH": os.environ.get("PATH", ""), "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": str(store), "LC_ALL": "C"}


def run(store: Path, *words: str, stdin: bytes = b"", cwd: Path | None = None) -> "subprocess.CompletedProcess[bytes]":
    """For a short job on local files."""
    env = environment(store)
    return subprocess.run(["git", *words], input=stdin, cwd=cwd, env=env, capture_output=True, timeout=60)


def problem() -> str:
    if not shutil.which("git"):
        return "git is not installed, so imports, git clones, patches and merges fail. Run scripts/setup."
    version = re.search(rb"(\d+)\.(\d+)", run(NO_REPOSITORY, "version").stdout)
    if not version or (int(version[1]), int(version[2])) < _OLDEST:
        return "git is older than 2.38, so a merge fails where both sides changed a file. Install a newer one."
    return ""
