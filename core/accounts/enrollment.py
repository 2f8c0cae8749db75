"""Invite people, give them roles, and remove them. It all is done to Fossil's users, within Fossil's rules."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from core.mirror import authority
from core.mirror.models import Project
from ocxlib.errors import Busy, NotAllowed, NotFound, OcxError
from ocxlib.fossil import administration, user_edits, users
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import AGENT_PREFIX, NODE_PREFIX, SERVER

from . import credentials, invitations, links, passwords, people, postponed, second_factor, sessions, tokens
from .models import Token

# Capabilities and not categories, which grant no forum right in a repository with Fossil's defaults.
ROLES = {"": "", "reader": "2ghjoprz", "developer": "4Cbcghijknoprtwz", "admin": "a"}


def role_of(account: links.Account) -> str:
    """The nearest of ROLES, whether or not the account is live."""
    if account.user.capabilities in ("", people.NO_ROLE):
        return ""
    with account.project.open() as repository:
        held = users.capabilities_once_live(repository, account.user)
    return "admin" if "a" in held else "developer" if "i" in held else "reader"


@dataclass(frozen=True)
class Operator:
    """An admin of the home project, at work on other people's accounts."""

    login: str
    projects: dict[Project, frozenset[str]]
    """Their capabilities in each project where a linked account of theirs is an admin."""

    @classmethod
    def named(cls, login: str) -> "Operator":
        if not authority.is_operator(login):
            raise NotAllowed("Only an admin of the home project may manage people. Ask one of them.")
        return cls(login, _administered_by(login))

    def objection(self, account: links.Account) -> str:
        """Why they may not change it, or nothing."""
        login, name = account.user.login, account.project.name
        if account.project not in self.projects:
            return f"{login} has an account in {name}, where you are no admin."
        if login == self.login:
            return "This is your own account."
        if "s" in account.user.capabilities and "s" not in self.projects[account.project]:
            return f"{login} is a Setup user of {name}, and you are not."
        return ""

    def objection_to(self, account: users.User) -> str:
        """To an act that could let them become that person, for which they must be above all of their accounts."""
        return next(filter(None, map(self.objection, _with_access(links.named(account.login)))), "")

    def _check_above(self, account: users.User) -> None:
        accounts, unread = links.search(account.login)
        self._check(_with_access(accounts))
        if unread:
            raise Busy(
                f"{unread[0].name} cannot be read, so OCX cannot tell what rights {account.login} has there. "
                "Try again when it is back, or run `ocx reset-password` on the server."
            )

    def _check(self, accounts: Collection[links.Account]) -> None:
        if objection := next(filter(None, map(self.objection, accounts)), ""):
            raise NotAllowed(f"{objection} Ask another admin.")

    def invite(self, login: str, address: str, roles: Mapping[Project, str], same_person: bool) -> invitations.Delivery:
        """`same_person` says that the accounts which have this login in other projects are theirs."""
        namesakes = links.named(_free(login))
        if namesakes and not same_person:
            raise NamesakeExists(
                f"{namesakes[0].project.name} has an account {login} already, whose rights they would get. "
                "Choose another login, or confirm that it is the same person."
            )
        self._check(namesakes)
        if not any(roles.values()) and not namesakes:
            raise OcxError("They would see nothing. Give them a role in at least one project.")
        credentials.forget_deleted()
        tokens.revoke_ownerless()
        with people.open_home() as home:
            administration.set_user(home, login, people.NO_ROLE)
        given = {project: role for project, role in roles.items() if role}
        self.change(account := links.named(login)[0].user, address, given, [each.project for each in namesakes])
        return invitations.send(account, self.login)

    def change(
        self, account: users.User, address: str, roles: Mapping[Project, str], same_person: Collection[Project] = ()
    ) -> None:
        """A role that they have already keeps its capabilities. `same_person` has the accounts to link."""
        login = account.login
        present = {each.project: each for each in links.named(login)}
        held = {project: role_of(each) for project, each in present.items()}
        roles = {project: role for project, role in roles.items() if role != held.get(project, "")}
        self._check([present[each] for each in (*roles, *same_person) if each in present])
        for project in roles:
            if project not in self.projects:
                raise NotAllowed(f"Only an admin of {project.name} may give a role there. Ask one of them.")
            if project in present and not present[project].is_linked and project not in same_person:
                raise OcxError(f"{login} in {project.name} may be someone else. Confirm that it is the same person.")
            with project.open() as repository:
                if project not in present and (other := _alike(repository, login)):
                    raise OcxError(f"{project.name} has a user {other}. Rename that one in Fossil first.")
        home, *_ = present
        with home.open() as repository:
            readdressed = address != (old_address := users.address(repository, login))
        self._check([present[home]] * (readdressed and login != self.login))
        if old_address and old_address.casefold() != address.casefold():
            invitations.end_link(account)  # it may have been mailed to a stranger
        for project in same_person:
            with project.open() as repository:
                links.link(repository, login)
        for project, role in roles.items():
            _give(project, account, ROLES[role] or people.NO_ROLE * (project == home))
        if any(roles.values()) and not account.capabilities and home not in roles:
            _give(home, account, people.NO_ROLE)
        for each in links.linked(login):
            if each.project in self.projects and (readdressed or each.project not in present):
                _set_address(each, address)

    def send_link(self, account: users.User) -> invitations.Delivery:
        self._check_above(account)
        if not account.capabilities:
            raise OcxError(f"{account.login} has no access. Give them a role first.")
        return invitations.send(account, self.login)

    def turn_off_second_factor(self, account: users.User) -> None:
        self._check_above(account)
        second_factor.turn_off(account)

    def remove(self, account: users.User) -> list[Project]:
        """Returns the projects that cannot be read, where it is done once they can."""
        accounts, unread = links.search(account.login)
        self._check(_with_access(accounts))
        postponed.add(postponed.REMOVAL, unread, account.login, self.login)
        for each in accounts:
            if each.is_linked:
                _end_access(each)
        Token.objects.filter(login=account.login).delete()
        sessions.end_all(account.login)  # or they would work again with the next role
        invitations.end_link(account)
        return unread


class NamesakeExists(OcxError):
    pass


def person(uid: int) -> users.User:
    with people.open_home() as home:
        found = next((user for user in users.everyone(home) if user.uid == uid and user.is_person), None)
    if not found:
        raise NotFound("There is no such person. See the People page.")
    return found


def finish_removals() -> None:
    def remove(account: links.Account, by: str) -> None:
        """Their rights in that project could not be checked at the time."""
        if not Operator(by, _administered_by(by)).objection(account):
            _end_access(account)

    postponed.finish(postponed.REMOVAL, remove)


def _administered_by(login: str) -> dict[Project, frozenset[str]]:
    held = {each.project: people.actor(each.project, login).capabilities for each in links.linked(login)}
    return {project: capabilities for project, capabilities in held.items() if "a" in capabilities}


def _with_access(accounts: list[links.Account]) -> list[links.Account]:
    return [each for each in accounts if each.is_home or each.user.capabilities]


def _end_access(account: links.Account) -> None:
    """The user stays without a capability, because Fossil would give a deleted one's receipts to the next."""
    with account.project.open() as repository:
        administration.set_user(repository, account.user.login, "")
        user_edits.sign_out(repository, account.user)


def _alike(repository: Repository, login: str) -> str:
    return next((user.login for user in users.everyone(repository) if user.login.casefold() == login.casefold()), "")


def _free(login: str) -> str:
    plain = login.casefold()
    if plain in (SERVER, *users.CATEGORIES) or plain.startswith((NODE_PREFIX, AGENT_PREFIX)):
        raise OcxError("Fossil or OCX needs that login for itself. Choose another.")
    if not login.isprintable() or any(each.isspace() or each in "/:%" for each in login):
        raise OcxError("A login must fit into an address: no spaces, slashes, colons or percent signs. Choose another.")
    if not login.isascii():
        raise OcxError("Fossil 2.27 keeps no one signed in whose login is not plain ASCII. Choose another.")
    for number, project in enumerate(Project.readable()):
        with project.open() as repository:
            if (other := _alike(repository, login)) and (not number or other != login):
                raise OcxError(f"There is a user {other} already. Open them under People, or choose another login.")
    return login


def _give(project: Project, account: users.User, capabilities: str) -> None:
    with project.open() as repository:
        is_new = not users.find(repository, account.login)
        administration.set_user(repository, account.login, capabilities)
        if is_new:
            links.link(repository, account.login)
            if account.secret and (user := users.find(repository, account.login)):
                user_edits.set_secret(repository, user, passwords.placeholder())


def _set_address(account: links.Account, address: str) -> None:
    """The rest of the contact information stays, since it may hold a date of expiry."""
    with account.project.open() as repository:
        contact = users.contact(repository, account.user.login)
        old = users.address_in(contact)
        new = contact.replace(old, address, 1) if old else f"{address} {contact}"
        user_edits.set_contact(repository, account.user, new.strip())
