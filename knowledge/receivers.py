from core.mirror.models import Project

from . import index, indexer, records
from .memory import item_index

_TURN_SECONDS = 5


def settled(project: Project) -> bool:
    """Whether the index and the memory are now up to date."""
    with index.opened(project.name) as db:
        sections = item_index.SECTION, indexer.SECTION, records.SECTION
        behind = [each for each in sections if not each.catch_up(db, project, _TURN_SECONDS)]
    return not behind
