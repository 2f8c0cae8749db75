"""Warnings about the names in a configuring page that stand for nothing, most often because of a typo."""

import difflib
import re
from collections.abc import Iterable

from core.mirror import pages
from core.mirror.models import Project
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins, users
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import AGENT_PREFIX
from ocxlib.protocol.globs import alternatives
from ocxlib.protocol.pages import GROUPS, Pattern


def people(project: Project, names: Iterable[str]) -> list[str]:
    """A run user is made only at its first run."""
    with project.open() as repository:
        known = [*GROUPS, *(user.login for user in users.everyone(repository) if user.login not in users.CATEGORIES)]
    return [
        f'"{name}" is no login in {project.name}, nor developers, admins or anyone.'
        + "".join(f' Did you mean "{meant}"?' for meant in difflib.get_close_matches(name.lower(), known, 1))
        for name in dict.fromkeys(names)
        if name not in known and not name.startswith(AGENT_PREFIX)
    ]


def patterns(project: Project, names: Iterable[str]) -> list[str]:
    absent = (name for name in dict.fromkeys(names) if not pages.active(project, Pattern.prefix + name))
    return [f'There is no pattern "{name}".' for name in absent]


def checkouts(project: Project, *names: str | bool | None) -> list[str]:
    with project.open() as repository:
        return [error for name in names if isinstance(name, str) and (error := _why_unresolved(repository, name))]


def branches(project: Project, globs: Iterable[str]) -> list[str]:
    """A glob is for branches that are still to come."""
    with project.open() as repository:
        return [
            f'There is no branch "{name}". The main branch is {checkins.main_branch(repository)}.'
            for name in dict.fromkeys(each for glob in globs for each in alternatives(glob) or [glob])
            if not re.search(r"[*?\[]", name) and _why_unresolved(repository, name)
        ]


def _why_unresolved(repository: Repository, name: str) -> str:
    try:
        checkins.resolve(repository, name)
    except OcxError as error:
        return str(error)
    return ""
