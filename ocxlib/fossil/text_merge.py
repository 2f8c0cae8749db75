"""Merge two versions of a text. git does it: among repeated lines, Fossil may put a change into the wrong place."""

import subprocess
from io import BytesIO
from pathlib import Path

from ocxlib import atomic_files, disks, git_program
from ocxlib.errors import DiskFull, OcxError

MARKS = {
    "<": b"<<<<<<< ours: this branch (a conflict for OCX)\n",
    "|": b"||||||| before both\n",
    "=": b"=======\n",
    ">": b">>>>>>> theirs: the target (a conflict for OCX)\n",
}
_COMMIT = "commit refs/heads/{}\ncommitter ocx <> 0 +0000\ndata 0\n{}M 644 inline file\ndata {}\n{}\n"


def merge(base: bytes, ours: bytes, theirs: bytes, home: Path) -> tuple[bytes, bool]:
    """The text, and whether it is free of conflicts.

    git gets a number in place of each line, so that no line of the text can be taken for one of its marks. It gets
    commits, because `git merge-file` compares lines in another way than a merge does, and can double a cherry-pick.
    """
    numbers: dict[bytes, int] = {}
    commits = ""
    for name, content in {"base": base, "ours": ours, "theirs": theirs}.items():
        text = "".join(f"{numbers.setdefault(line, len(numbers))}\n" for line in BytesIO(content))
        commits += _COMMIT.format(name, "from refs/heads/base\n" * (name != "base"), len(text), text)
    with atomic_files.temporary(home, is_folder=True) as store:
        _git(store, "init", "--bare", "--template=")
        _git(store, "fast-import", stdin=commits)
        tree = _git(store, "-c", "merge.conflictStyle=diff3", "merge-tree", "--write-tree", "ours", "theirs").split()[0]
        result = _git(store, "cat-file", "blob", f"{tree}:file").splitlines()
    known = list(numbers)
    lines = [known[int(each)] if each.isdecimal() else MARKS[each[0]] for each in result]
    if all(map(str.isdecimal, result)):
        return b"".join(lines), True
    return b"".join(line if line.endswith(b"\n") else line + b"\n" for line in lines), False


def _git(store: Path, *words: str, stdin: str = "") -> str:
    try:
        done = git_program.run(store, "-c", "core.fsync=none", *words, stdin=stdin.encode())
    except (FileNotFoundError, subprocess.TimeoutExpired) as error:
        raise OcxError(f"The server cannot merge a file ({error}). Run `ocx doctor`.") from error
    if done.returncode and not (done.returncode == 1 and done.stdout):  # that is a conflict
        said = done.stderr.decode(errors="replace").strip()
        if "No space left" in said or disks.is_full(store):
            raise DiskFull
        raise OcxError(f"The server's git cannot merge a file ({said[:200]}). Install 2.38 or newer.")
    return done.stdout.decode(errors="replace")


def is_marked(content: bytes) -> bool:
    """A line of equals signs alone may underline a heading."""
    marks = {MARKS[each].rstrip() for each in "<|>"}
    return any(line.rstrip() in marks for line in BytesIO(content))
