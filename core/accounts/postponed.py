"""Changes to a person's accounts that wait for a repository which cannot be read. The home project holds the notes."""

from collections.abc import Iterator

from core.mirror.models import Project
from ocxlib import site
from ocxlib.fossil import user_edits

from . import links, people

REMOVAL, PASSWORD = "ocx-pending-removal:", "ocx-pending-password:"


def add(change: str, projects: list[Project], login: str, by: str) -> None:
    with people.open_home() as home:
        for project in projects:
            user_edits.set_note(home, f"{change}{project.name}:{login}", by)


def due(change: str) -> Iterator[tuple[links.Account, str]]:
    """The linked accounts that can be read again, each with who asked. A note stays until that is done."""
    with people.open_home() as home:
        notes = user_edits.notes(home, change)
    for name, by in notes.items():
        project, _, login = name.partition(":")
        if project not in site.load().names or (found := Project.objects.get(name=project)).held_up:
            continue
        accounts, unread = links.search(login)
        if found not in unread:
            yield from ((each, by) for each in accounts if each.project == found and each.is_linked)
            with people.open_home() as home:
                user_edits.set_note(home, change + name, "")
