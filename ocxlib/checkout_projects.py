"""The attached project that a checkout belongs to."""

from . import checkouts, site
from .errors import Busy, Corrupt, OcxError
from .fossil import git_ids, pool


def name_of(checkout: str) -> str:
    """`checkout` is what `checkouts.here` returned. The name is empty if no project is that one."""
    is_sure = True
    for project in site.load().projects if checkout else []:
        if checkout == checkouts.GIT + project.name:
            return project.name
        try:
            with pool.borrow(project.path) as repository:
                source = repository.setting(git_ids.SOURCE)
                if checkout in (repository.project_code, source and checkouts.of_source(source)):
                    return project.name
        except (OcxError, Corrupt):
            is_sure = False
    if not is_sure:  # or what is meant for that project would go to the home project
        raise Busy("A repository cannot be read, so OCX cannot tell whose checkout this folder is. Add --project.")
    return ""
