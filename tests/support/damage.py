"""Take a repository away, or damage it as a bad sector would."""

import subprocess
from contextlib import contextmanager

from ocxlib.fossil import administration
from ocxlib.fossil.repository import Repository


def overwrite(path, table):
    """The file still opens. Returns its bytes from before."""
    administration.checkpoint(path)
    with Repository(path) as repository:
        pages = repository.query("SELECT rootpage FROM sqlite_master WHERE tbl_name = ? AND rootpage", table)
        size = repository.value("PRAGMA page_size")
    # By another process: closing the file in this one would end the locks of its connections.
    before = subprocess.check_output(["cat", path])
    for (page,) in pages:
        put(path, b"\xff" * size, (page - 1) * size)
    return before


def put(path, content, at=0):
    subprocess.run(
        ["dd", f"of={path}", f"seek={at}", "oflag=seek_bytes", "conv=notrunc", "status=none"], input=content, check=True
    )
    path.chmod(path.stat().st_mode ^ 0o100)  # so that no connection's cache hides it


@contextmanager
def away(path):
    kept = path.rename(path.with_name("away"))
    yield
    kept.rename(path)
