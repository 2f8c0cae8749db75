"""The commands that give a checkout of a project."""

import shlex
from urllib.parse import quote

from . import checkins
from .repository import Repository


def commands(repository: Repository, name: str, url: str, login: str) -> list[str]:
    """A clone is not told which branch is the main one, and would open `trunk`."""
    address = url.replace("://", f"://{quote(login, safe='')}@", 1)
    clone, branch = ["fossil", "clone", address, f"{name}.fossil"], checkins.main_branch(repository)
    return [shlex.join(clone), shlex.join(["fossil", "open", f"{name}.fossil", branch, "--workdir", name, "--nosync"])]
