"""Apply a unified diff, from git or from Fossil, to a check-in's files. git does it, in a folder of its own."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from ocxweb.errors import OcxError

from . import cards, checkins
from .repository import Repository


def apply(
    repository: Repository, checkin: str, patch: str, home: Path
) -> tuple[dict[str, tuple[bytes, str]], set[str]]:
    """The changed files with their content and mode, and the removed ones. Links are left as they are."""
    patch = patch.removeprefix("\ufeff").rstrip("\n") + "\n"
    # git writes a name that is not ASCII in octal.
    named = [each for each in checkins.files(repository, checkin) if each.path in patch or not each.path.isascii()]
    before = {each.path: each for each in named if each.plain_mode != "l"}
    with tempfile.TemporaryDirectory(dir=home) as folder:
        top = Path(folder)
        for name, file in before.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(repository.read(file.hash))
            (top / name).chmod(0o755 if file.plain_mode == "x" else 0o644)
        _run(patch, top)
        paths = (Path(parent, name) for parent, folders, names in os.walk(top) for name in (*names, *folders))
        after = {str(path.relative_to(top)): _read(path) for path in paths if path.is_symlink() or path.is_file()}

    def is_same(name: str, content: bytes, mode: str) -> bool:
        old = before.get(name)
        return bool(old and (old.hash, old.plain_mode) == (cards.name_of(content, like=old.hash), mode))

    return {name: each for name, each in after.items() if not is_same(name, *each)}, before.keys() - after.keys()


def _read(path: Path) -> tuple[bytes, str]:
    if path.is_symlink():
        return bytes(path.readlink()), "l"
    return path.read_bytes(), "x" * bool(path.stat().st_mode & 0o100)


def _run(patch: str, top: Path) -> None:
    strip = "-p1" if re.search(r'^(diff --git |--- "?a/|\+\+\+ "?b/)', patch, re.MULTILINE) else "-p0"
    env = {"PATH": os.environ.get("PATH", ""), "GIT_CONFIG_NOSYSTEM": "1", "GIT_CEILING_DIRECTORIES": str(top.parent)}
    faults = []
    # A patch that was pasted has other line ends than its files, and a model miscounts its lines.
    plain = patch.replace("\r\n", "\n")
    ways = [(plain if re.match(r".*\r\n", patch) else patch, []), (plain, ["--ignore-whitespace"])]
    for text, options in (*ways, (plain, ["--ignore-whitespace", "--recount"])):
        command = ["git", "apply", strip, "--whitespace=nowarn", *options]
        try:
            done = subprocess.run(command, input=text.encode(), cwd=top, env=env, capture_output=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise OcxError(f"The server cannot apply a patch ({error}). Hand in a check-in instead.") from error
        if not done.returncode:
            return
        faults.append(" ".join(done.stderr.decode(errors="replace").replace("error: ", "").split())[:300])
    raise OcxError(f"The patch does not apply ({faults[0]}). Make a unified diff against the run's check-in.")
