"""Which accounts in other projects belong to the person who has that login in the home project.

The same login is no proof. OCX signs in to an account, or sets its password, only once it is linked: because OCX made
it for that person, they have shown its password, or an admin of that project has said so.
"""

import time
from dataclasses import dataclass

from core.mirror.models import Project
from ocxlib.errors import Corrupt, OcxError
from ocxlib.fossil import user_edits, users
from ocxlib.fossil.repository import Repository

from . import people

_LINK = "ocx-person:"
_home_users: object = None
_due = 0.0


@dataclass(frozen=True)
class Account:
    project: Project
    user: users.User
    is_home: bool
    is_linked: bool


def _proof(user: users.User) -> str:
    """It stops matching when either login passes to another user, or another project becomes the home project."""
    with people.open_home() as home:
        at_home = users.find(home, user.login)
        return f"{user.uid} {home.project_code} {at_home.uid if at_home else 0}"


def account(project: Project, repository: Repository, user: users.User, *, is_home: bool) -> Account:
    return Account(project, user, is_home, is_home or repository.setting(_LINK + user.login) == _proof(user))


def search(login: str) -> tuple[list[Account], list[Project]]:
    """Every account with this login, the home project's first, and the projects that cannot be read."""
    found, unread = [], []
    for number, project in enumerate(Project.attached()):
        try:
            with project.open() as repository:
                if (user := users.find(repository, login)) and user.is_person:
                    found.append(account(project, repository, user, is_home=not number))
        except (OcxError, Corrupt):
            unread.append(project)
    return found, unread


def named(login: str) -> list[Account]:
    """It may lack some, so whatever takes access away must use `search`."""
    return search(login)[0]


def linked(login: str) -> list[Account]:
    return [each for each in named(login) if each.is_linked]


def link(repository: Repository, login: str) -> None:
    if user := users.find(repository, login):
        user_edits.set_note(repository, _LINK + login, _proof(user))


def link_creator(project: Project) -> None:
    """Of a repository that OCX has just made, whose only Setup user is the person who asked for it."""
    with project.open() as repository:
        link(repository, next(user.login for user in users.everyone(repository) if "s" in user.capabilities))


def link_by_password(login: str, password: str, *, wait: bool = True) -> list[Account]:
    """Returns the accounts that it has linked. Without `wait`, a project that is held up is left for the next time."""
    proven = []
    for each in (each for each in named(login) if wait or not each.project.held_up):
        with each.project.open() as repository:
            if not each.is_linked and users.password_matches(repository, each.user, password):
                link(repository, login)
                proven.append(each)
    return proven


def forget_deleted() -> None:
    """It opens every repository, so it does nothing until the home project's users change, or an hour is over."""
    global _home_users, _due
    with people.open_home() as home:
        present = home.path, [(user.uid, user.login) for user in users.everyone(home)]
    if present == _home_users and time.monotonic() < _due:
        return
    _home_users, _due = present, time.monotonic() + 3600
    for project in Project.attached()[1:]:
        try:
            with project.open() as repository, people.open_home() as home:
                for login in user_edits.notes(repository, _LINK):
                    if not users.find(home, login):
                        user_edits.set_note(repository, _LINK + login, "")
        except (OcxError, Corrupt):
            _due = time.monotonic() + 60
