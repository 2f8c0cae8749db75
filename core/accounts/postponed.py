"""Changes to a person's accounts that wait for a repository which cannot be read. The home project holds the notes."""

from collections.abc import Callable
from contextlib import suppress

from core.mirror.models import Project
from ocxlib import site
from ocxlib.errors import Corrupt, OcxError
from ocxlib.fossil import user_edits

from . import links, people

REMOVAL, PASSWORD = "ocx-pending-removal:", "ocx-pending-password:"


def add(change: str, projects: list[Project], login: str, by: str) -> None:
    with people.open_home() as home:
        for project in projects:
            user_edits.set_note(home, f"{change}{project.name}:{login}", by)


def finish(change: str, make: Callable[[links.Account, str], None]) -> None:
    """Makes it in each linked account that can be reached again. `make` is also told who asked."""
    with people.open_home() as home:
        for name, by in user_edits.notes(home, change).items():
            project, _, login = name.partition(":")
            if project not in site.load().names or (found := Project.objects.get(name=project)).held_up:
                continue
            accounts, unread = links.search(login)
            with suppress(OcxError, Corrupt):  # the note stays, and `ocx doctor` names what ails the project
                for each in accounts:
                    if each.project == found and each.is_linked:
                        make(each, by)
                if found not in unread:
                    user_edits.set_note(home, change + name, "")
