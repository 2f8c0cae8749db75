"""The attached project that a checkout belongs to."""

from contextlib import suppress

from . import checkouts, site
from .errors import OcxError
from .fossil import git_ids, pool


def name_of(checkout: str) -> str:
    """`checkout` is what `checkouts.here` returned. The name is empty if no project is that one."""
    for project in site.load().projects if checkout else []:
        with suppress(OcxError), pool.borrow(project.path) as repository:
            source = repository.setting(git_ids.SOURCE)
            if checkout in (
                repository.project_code,
                checkouts.GIT + project.name,
                source and checkouts.of_source(source),
            ):
                return project.name
    return ""
