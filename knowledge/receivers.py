from core.mirror.models import Project

from . import index, indexer
from .memory import item_index

_TURN_SECONDS = 5


def settled(project: Project) -> bool:
    """Whether the index and the memory are now up to date."""
    with index.opened(project.name) as db:
        return item_index.SECTION.catch_up(db, project, _TURN_SECONDS) & indexer.SECTION.catch_up(
            db, project, _TURN_SECONDS
        )
