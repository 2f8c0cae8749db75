"""A project's last large checkout, kept on the node: copying its files is far quicker than unpacking them again.

No container sees it, and a run gets a copy and never a link. So no run can change what a later one finds.
"""

import json
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.fossil.artifacts import File

Write = Callable[[Path, list[File]], None]
"""Unpacks files into a folder."""

FEWEST_FILES = 500
_BOOT = Path("/proc/sys/kernel/random/boot_id")
_MOST_COPIERS = 4


class CheckoutCache:
    def __init__(self, folder: Path, owner: int | None) -> None:
        folder.mkdir(0o700, exist_ok=True)
        self._tree, self._list, self._lock = folder / "tree", folder / "files.json", folder / "lock"
        # A power failure may have left files empty, so those of an earlier boot are not trusted.
        self._stamp = f"{_BOOT.read_text()} {owner}"

    def copy(self, files: list[File], target: Path, write: Write) -> None:
        """`target` is an empty folder."""
        with paths.Lock(self._lock, shared=True):
            if self._cached() == set(files):
                return self._copy(target)
        with paths.Lock(self._lock):
            self._change_to(files, write)
            return self._copy(target)

    def _cached(self) -> set[File]:
        with suppress(FileNotFoundError, ValueError):
            stamp, files = json.loads(self._list.read_bytes())
            if stamp == self._stamp and self._tree.exists():
                return {File(*each) for each in files}
        return set()

    def _change_to(self, files: list[File], write: Write) -> None:
        cached = self._cached()
        self._list.unlink(missing_ok=True)  # until it is whole again
        if not cached:
            subprocess.run(["rm", "-rf", str(self._tree)], check=True)
            self._tree.mkdir()
        for file in cached - set(files):
            (self._tree / file.path).unlink()
            with suppress(OSError):  # up to the first that is not empty
                for parent in Path(file.path).parents[:-1]:
                    (self._tree / parent).rmdir()
        write(self._tree, [file for file in files if file not in cached])
        paths.write_privately(self._list, json.dumps([self._stamp, files]))

    def _copy(self, target: Path) -> None:
        names = [f"./{path.name}" for path in self._tree.iterdir()]
        copiers = min(os.cpu_count() or 1, _MOST_COPIERS)
        sharing = ["xargs", "-0", f"--max-procs={copiers}", f"--max-args={len(names) // (2 * copiers) + 1}"]
        done = subprocess.run(
            [*sharing, "cp", "-RP", "--reflink=auto", "--preserve=mode,ownership", "-t", str(target)],
            input=os.fsencode("\0".join(names)),
            cwd=self._tree,
            capture_output=True,
        )
        if done.returncode:
            self._list.unlink(missing_ok=True)  # in case the cache is what is broken
            raise OcxError(f"Its files cannot be written: {done.stderr.decode(errors='replace')[-300:].strip()}.")
