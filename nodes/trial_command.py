"""`ocx run --trial`: try a pattern on the files of a person's checkout, on their own machine."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

from ocxlib import checkouts, site
from ocxlib.protocol.planner import Plan
from ocxlib.tools.client import Json

from .run_tools.file_tree import Tree
from .worker import pipeline_trial


def here(planned: Json, as_json: bool) -> Json:
    """`planned` is the answer of `read_plan`."""
    folder = Path.cwd()
    # Not any `.git`, which may be that of a whole home folder.
    tops = (
        each for each in (folder, *folder.parents) if (each / ".fslckout").exists() or checkouts.cloned_project(each)
    )
    top = (checkout := next(tops, None)) or folder
    print(
        f"Trying it on the files in {top}{'' if checkout or (top / '.git').exists() else ', which is no checkout'}.",
        file=sys.stderr,
    )
    tracked: set[str] = set()
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{(top / '.fslckout').as_uri()}?mode=ro", uri=True)) as db:
        tracked = {name for (name,) in db.execute("SELECT pathname FROM vfile")}
    if not tracked:
        with suppress(OSError, subprocess.CalledProcessError):  # it may be a clone by git
            listed = subprocess.check_output(["git", "ls-files", "-z"], cwd=top, stderr=subprocess.DEVNULL)
            tracked = set(os.fsdecode(listed).split("\0"))
    tree, plan = Tree(top, tracked=tracked, ignore=planned["ignore"]), Plan.read(planned["plan"])
    if plan.history:
        print("A trial here gets only the files, and not the pattern's history.", file=sys.stderr)
    with open((sys.stderr if as_json else sys.stdout).fileno(), "wb", buffering=0, closefd=False) as shown:
        tried = pipeline_trial.trial(plan, planned["project"], tree, hidden=site.private_paths(), shown=shown)
    return tried.model_dump(mode="json")
