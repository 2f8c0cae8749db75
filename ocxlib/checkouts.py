"""Which project the current folder is a checkout of. A laptop runs this too, so it needs only the standard library."""

import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

HEADER = "OCX-Checkout"
GIT = "git/"
_FROM_OCX = re.compile(r"^\s*url\s*=\s*https?://\S+/git/([\w-]+?)(?:\.git)?/?\s*$", re.MULTILINE | re.ASCII)


def _value(database: Path, table: str, name: str) -> str:
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as db:
        row = db.execute(f"SELECT CAST(value AS TEXT) FROM {table} WHERE name = ?", [name]).fetchone()
    return str(row[0]) if row else ""


def cloned_project(folder: Path) -> str:
    """The name of the project, if the folder is the top of a clone of what OCX serves to git."""
    with suppress(OSError):
        if found := _FROM_OCX.search((folder / ".git/config").read_text(errors="replace")):
            return found[1]
    return ""


def here() -> str:
    """The code of a Fossil checkout's project, `git/NAME` in a clone of what OCX serves to git, or nothing."""
    with suppress(OSError, sqlite3.Error):
        for folder in (Path.cwd(), *Path.cwd().parents):
            for checkout in (folder / ".fslckout", folder / "_FOSSIL_"):
                if checkout.is_file():
                    code = _value(folder / _value(checkout, "vvar", "repository"), "config", "project-code")
                    return code if re.fullmatch(r"[0-9a-fA-F]+", code) else ""
            if (folder / ".git/config").is_file():
                return GIT + name if (name := cloned_project(folder)) else ""
    return ""
