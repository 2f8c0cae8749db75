"""Which project the current folder is a checkout of. A laptop runs this too, so it needs only the standard library."""

import hashlib
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

HEADER = "OCX-Checkout"
GIT = "git/"
_FROM_OCX = re.compile(
    r"^\s*url\s*=\s*https?://\S+/git/([\w-]+?)(?:\.git)?/?\s*$", re.MULTILINE | re.ASCII | re.IGNORECASE
)
_ORIGIN = re.compile(r'^\[remote "origin"\][^\[]*?^\s*url\s*=\s*(.+?)\s*$', re.MULTILINE)


def _value(database: Path, table: str, name: str) -> str:
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as db:
        row = db.execute(f"SELECT CAST(value AS TEXT) FROM {table} WHERE name = ?", [name]).fetchone()
    return str(row[0]) if row else ""


def _git_settings(folder: Path) -> str | None:
    """Those of the clone that the folder is the top of, or a worktree of."""
    store = folder / ".git"
    with suppress(OSError):
        if store.is_file():
            store = folder / store.read_text(errors="replace").removeprefix("gitdir:").strip()
            store /= (store / "commondir").read_text(errors="replace").strip()
        return (store / "config").read_text(errors="replace")
    return None


def cloned_project(folder: Path) -> str:
    """The name of the project, if the folder is the top of a clone of what OCX serves to git."""
    return found[1].lower() if (found := _FROM_OCX.search(_git_settings(folder) or "")) else ""


def of_source(address: str) -> str:
    """The same over HTTPS and SSH. It is a digest, since the server need not know another repository's address."""
    place = re.sub(r"^(\w+://)?([^/]*@)?([^/:]*)(:\d+(?=/))?[:/]*", r"\3/", address.strip().lower())
    return f"{GIT}@{hashlib.sha256(place.rstrip('/').removesuffix('.git').encode()).hexdigest()[:32]}"


def here() -> str:
    """The code of a Fossil checkout's project, `git/NAME` in a clone from OCX, `of_source` in another, or nothing."""
    with suppress(OSError, sqlite3.Error):
        for folder in (Path.cwd(), *Path.cwd().parents):
            for checkout in (folder / ".fslckout", folder / "_FOSSIL_"):
                if checkout.is_file():
                    code = _value(folder / _value(checkout, "vvar", "repository"), "config", "project-code")
                    return code if re.fullmatch(r"[0-9a-fA-F]+", code) else ""
            if name := cloned_project(folder):
                return GIT + name
            if (settings := _git_settings(folder)) is not None:
                return of_source(found[1]) if (found := _ORIGIN.search(settings)) else ""
    return ""
