"""The list of people, for the dashboard and the admin site alike."""

import time
from dataclasses import dataclass, field

from ocxlib.fossil import users

from . import credentials, enrollment, links
from .enrollment import Operator

_NO_ACCESS = "No access"


@dataclass
class Entry:
    login: str
    address: str
    state: str
    """Why they cannot sign in to the dashboard, or nothing."""
    uid: int
    """In the home project. It is 0 for someone who has no account there."""
    has_factor: bool = False
    has_provider: bool = False
    roles: list[str] = field(default_factory=list)


def _state(user: users.User, theirs: credentials.Credentials) -> str:
    if user.capabilities and not user.secret and theirs.invitation_digest:
        return "Invited" if theirs.invited_until > time.time() else "Invitation expired"
    return user.barred and f"{_NO_ACCESS}: it {user.barred}"


def entries(operator: Operator, query: str = "") -> list[Entry]:
    """Those with an account in a project that the operator administers."""
    found: dict[str, Entry] = {}
    stored = credentials.everyones()
    for number, project in enumerate(operator.projects):  # the home project is the first
        with project.open() as repository:
            for user in (each for each in users.everyone(repository) if each.is_person):
                if user.login not in found:
                    theirs = stored.get(user) or credentials.Credentials(uid=user.uid)
                    found[user.login] = Entry(
                        user.login,
                        users.address(repository, user.login),
                        "Only in Fossil" if number else _state(user, theirs),
                        uid=0 if number else user.uid,
                        has_factor=bool(theirs.totp_secret),
                        has_provider=bool(theirs.identity),
                    )
                entry, account = found[user.login], links.account(project, repository, user, is_home=not number)
                if number and account.is_linked and not user.barred and entry.state.startswith(_NO_ACCESS):
                    entry.state += f". Fossil still lets them into {project.name}"
                if role := enrollment.role_of(account):
                    doubt = " (not linked)" * (entry.uid > 0 and not account.is_linked)
                    entry.roles.append(f"{role.capitalize()} in {project.name}{doubt}")
    wanted = query.strip().casefold()
    matching = (each for each in found.values() if wanted in f"{each.login} {each.address}".casefold())
    return sorted(matching, key=lambda each: each.login.casefold())
