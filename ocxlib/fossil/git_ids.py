"""The ids that check-ins have in git, and the names that branches and tags have there."""

import hashlib
import json
import re
from pathlib import Path

from ocxlib import paths

from .repository import Repository

IMPORTED, PUSHED = "git-commit", "git-pushed-commit"
"""The tags that hold a check-in's id. An imported one is history, and starts nothing by itself."""
SOURCE = "ocx-git-source"
"""The setting that holds the address from which a project was imported."""
DROPPED, TAGGED = "dropped/", "tagged/"
"""How the branches begin that an import makes up, for commits that are on none in git."""
NEW_TIP, NEW_TAG = "git-new-tip", "git-new-tag"
"""An update puts these on the check-ins that are to start runs. The first names the branch and its earlier commit."""
FORMER_TIP = "git-former-tip/"
"""With a branch's name, it marks a tip that no longer shows as that branch's. Its value is where the branch began."""
COPY = "git-copy"
"""On work from here, it names the check-in that another branch got when git fast-forwarded it over that work."""
FORMER_MAIN = "ocx-git-former-main"
"""The setting that holds the main branch's earlier name, while the source has no such branch."""
_FORBIDDEN = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.(?=\.|\Z|lock(?:/|\Z))|(?<![^/])[./]|/\Z|@(?=\{)|\AHEAD\Z")


def git_name(name: str) -> str:
    return _FORBIDDEN.sub("_", name)


def path(repository: Repository) -> Path:
    return paths.data() / "git" / f"{hashlib.sha256(bytes(repository.path)).hexdigest()[:32]}.ids"


def load(repository: Repository) -> dict[str, str]:
    """Those that OCX has served, by check-in."""
    try:
        return dict(json.loads(path(repository).read_bytes()))
    except (FileNotFoundError, ValueError):  # they are made again at the next clone
        return {}


def save(repository: Repository, ids: dict[str, str]) -> None:
    paths.write_privately(path(repository), json.dumps(ids))


def checkins_beginning(repository: Repository, prefix: str) -> set[str]:
    """Git abbreviates an id to seven digits or more. Where two check-ins are one commit, it gives the imported one."""
    if not re.fullmatch(r"[0-9a-f]{7,40}", prefix) or repository.names_beginning(prefix):  # Fossil's hashes come first
        return set()
    sql = """SELECT (SELECT uuid FROM blob WHERE rid = x.rid) FROM tag t CROSS JOIN tagxref x USING (tagid)
             WHERE t.tagname = ? AND x.tagtype > 0 AND x.value GLOB ?"""
    for tag in (IMPORTED, PUSHED):
        if tagged := {name for (name,) in repository.query(sql, tag, f"{prefix}*")}:
            return tagged
    return {name for name, commit in load(repository).items() if commit.startswith(prefix)}


def branches_of_imported(repository: Repository, commits: list[str]) -> set[str]:
    """Those that these commits are on, if they came with an import."""
    sql = """SELECT b.value FROM tag t CROSS JOIN tagxref x USING (tagid) CROSS JOIN tagxref b ON b.rid = x.rid
             WHERE t.tagname = ? AND x.value IN (SELECT value FROM json_each(?))
               AND b.tagid = (SELECT tagid FROM tag WHERE tagname = 'branch')"""
    return {name for (name,) in repository.query(sql, IMPORTED, json.dumps(commits))}
