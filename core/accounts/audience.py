"""Whether text may be copied from one part of a project to another. Every such copy asks here first."""

from collections.abc import Collection

from core.mirror.models import Project
from ocxlib.fossil import users


def may_copy(project: Project, *, needs: Collection[str], to: Collection[str]) -> bool:
    """Whether everyone with one of the capabilities `to`, visitors too, also has every capability in `needs`."""
    with project.open() as repository:
        readers = users.every_capability_set(repository)
    return all(capabilities.issuperset(needs) for capabilities in readers if not capabilities.isdisjoint(to))
