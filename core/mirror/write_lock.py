"""Notice that another program holds a repository's write lock. Fossil would wait 15 s for it at each push."""

import logging
import sqlite3
from contextlib import closing

from ocxlib import paths
from ocxlib.errors import Busy
from ocxlib.fossil import program
from ocxlib.fossil.repository import Repository

from .models import Project

_PATIENCE_SECONDS = 3
BRIEF_SECONDS = 0.1

log = logging.getLogger(__name__)


def is_free(repository: Repository, seconds: float) -> bool:
    """Any other fault is left for the write itself to name."""
    for_a_form = seconds if seconds > BRIEF_SECONDS else 0  # each wait that is given up leaves a thread for a time
    try:
        with (
            program.between_forms(paths.inside("fossil"), repository.path, for_a_form),
            closing(sqlite3.connect(f"{repository.path.as_uri()}?mode=rw", uri=True, timeout=seconds)) as db,
        ):
            db.execute("BEGIN IMMEDIATE")
    except Busy:
        return False
    except sqlite3.Error as error:
        return error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY
    return True


def require_free(repository: Repository) -> None:
    """Before a write that can be made later, and for which others wait."""
    if not is_free(repository, 1):
        raise Busy(f"Another program holds the write lock on {repository.path.name}.")


def check(project: Project, repository: Repository) -> bool:
    """Whether it is free, which is also noted in `held_up`. The caller has the project's turn."""
    held_up = not is_free(repository, BRIEF_SECONDS if project.held_up else _PATIENCE_SECONDS)
    if held_up != project.held_up:
        project.held_up = held_up
        project.save(update_fields=["held_up"])
        if held_up:
            log.warning("Another program holds the write lock on %s. Writes will be sent again.", repository.path.name)
    return not held_up
