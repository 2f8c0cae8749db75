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


def here() -> str:
    """The code of a Fossil checkout's project, `git/NAME` in a clone of what OCX serves to git, or nothing."""
    with suppress(OSError, sqlite3.Error):
        for folder in (Path.cwd(), *Path.cwd().parents):
            for checkout in (folder / ".fslckout", folder / "_FOSSIL_"):
                if checkout.is_file():
                    code = _value(folder / _value(checkout, "vvar", "repository"), "config", "project-code")
                    return code if re.fullmatch(r"[0-9a-fA-F]+", code) else ""
            if (settings := folder / ".git/config").is_file():
                found = _FROM_OCX.search(settings.read_text(errors="replace"))
                return GIT + found[1] if found else ""
    return ""
