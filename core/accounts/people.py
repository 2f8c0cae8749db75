"""Who has an account, and what they may do in a project. Read afresh from Fossil each time."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass

from core.mirror import authority
from core.mirror.conversation import Topic
from core.mirror.lookup import one_project
from core.mirror.models import Project
from ocxlib import checkout_projects, checkouts, site
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.fossil import pool, users
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import plain_name
from ocxlib.protocol.planner import Sender

from . import audience

RIGHTS = {"2": "the forum", "r": "tickets", "j": "the wiki", "o": "code", "C": "chat", "a": "this, as an admin"}
NO_ROLE = "p"
"""The capability in the home project of a person with no role there. Without any they could not sign in."""


@dataclass(frozen=True)
class Hidden:
    """From a run, until every attempt of a comparison has ended."""

    threads: frozenset[str] = frozenset()
    runs: frozenset[str] = frozenset()
    checkins: frozenset[str] = frozenset()


@dataclass(frozen=True)
class OnRun:
    id: str
    principal: str
    topic: Topic
    own_thread: bool
    depth: int
    note_read: Callable[[Collection[str]], None]
    """Takes the capabilities behind what a tool has handed to the run."""
    needs: frozenset[str]
    """The capabilities behind all that it was given before this call."""
    is_attempt: bool
    hidden: Hidden
    is_sealed: bool = False
    """It was given something that a clone does not show."""


@dataclass(frozen=True)
class Clearance:
    """What a caller may do with the memory."""

    hosted: bool = True
    """Its model is someone else's service."""
    writes: bool = False
    writer: str = ""
    """Tells one person's tokens apart."""


IN_PERSON = Clearance(hosted=False, writes=True)


@dataclass(frozen=True)
class Actor:
    """A person in one project, or a run user with the capabilities of the person behind its run."""

    project: Project
    sender: Sender
    capabilities: frozenset[str]
    run: OnRun | None = None
    clearance: Clearance = Clearance()

    @property
    def login(self) -> str:
        return self.sender.login

    def can(self, capability: str) -> bool:
        return capability in self.capabilities

    @property
    def principal(self) -> str:
        return self.run.principal if self.run else self.login

    def require(self, capability: str) -> None:
        if not self.can(capability):
            raise NotAllowed(
                f"{self.principal} may not read {RIGHTS[capability]} in {self.project.name}. "
                f"An admin can grant the capability {capability} in Fossil."
            )
        self.note_read(capability)

    def note_read(self, capabilities: Collection[str]) -> None:
        """A run may repeat what it has read, so its words then need these capabilities too. `require` calls this."""
        if self.run:
            self.run.note_read(capabilities)

    @property
    def hidden_threads(self) -> frozenset[str]:
        return self.run.hidden.threads if self.run else frozenset()

    @property
    def hidden_runs(self) -> frozenset[str]:
        return self.run.hidden.runs if self.run else frozenset()

    @property
    def hidden_checkins(self) -> frozenset[str]:
        return self.run.hidden.checkins if self.run else frozenset()

    def check_not_hidden(self, name: str) -> None:
        """Takes a thread or a check-in."""
        if self.run and name in self.run.hidden.threads | self.run.hidden.checkins:
            raise NotAllowed("That holds a comparison's attempts or its solution, so this run must do without it.")

    def may_write_openly(self, topic: Topic) -> bool:
        """False for a run that was given something that not every reader there may read."""
        if not self.run:
            return True
        return not self.run.is_sealed and audience.may_copy(self.project, needs=self.run.needs, to=topic.right)

    def require_admin(self, to: str) -> None:
        if not self.can("a"):
            raise NotAllowed(f"Only an admin of {self.project.name} may {to}. Ask one of them.")

    def require_developer(self, to: str) -> None:
        if not self.sender.role.develops:
            raise NotAllowed(f"Only a developer or an admin may {to}. An admin can grant the capability to check in.")

    @property
    def readable_topic_kinds(self) -> list[bool]:
        """The values of `on_ticket` that they may read."""
        return [on_ticket for on_ticket in (False, True) if self.can(Topic("", on_ticket).right)]

    def check_topic(self, topic: Topic | None) -> None:
        """Before writing there. None is a new thread."""
        if self.run and self.run.own_thread and topic != self.run.topic:
            raise NotAllowed("This run may write only on its own thread. Leave the thread out.")


def actor(project: Project, login: str) -> Actor:
    with project.open() as repository:
        sender = Sender(login, authority.role_today(repository, login))
        return Actor(project, sender, users.capabilities(repository, login))


def open_home() -> AbstractContextManager[Repository]:
    projects = site.load().projects
    if not projects:
        raise OcxError("No project is attached yet. Run `ocx up` first, with the same OCX_DATA.")
    return pool.borrow(projects[0].path)


def lookup(home: Repository, typed: str) -> users.User | None:
    """The person with this login, live or not. Its case matters only where two logins differ by it."""
    exact = users.find(home, typed) or users.find(home, typed.strip())
    alike = [exact] if exact else [u for u in users.everyone(home) if u.login.casefold() == typed.strip().casefold()]
    return alike[0] if len(alike) == 1 and alike[0].is_person else None


def find(home: Repository, typed: str) -> users.User | None:
    """The person who may sign in under this login."""
    user = lookup(home, typed)
    return user if user and user.enabled else None


def live(login: str) -> users.User:
    """For someone who has proved who they are, and so may be told why they cannot come in."""
    with open_home() as home:
        user = users.find(home, login)
    if not user or not user.enabled:
        why = user.barred if user else "was deleted"
        raise NotAllowed(f"No access: the account {login} {why}. Ask an admin of this OCX.")
    return user


def current(login: str) -> users.User | None:
    """The account behind a sign-in or a token, if it still stands."""
    with open_home() as home:
        user = find(home, login)
    return user if user and user.login == login else None


def why_gone(project: Project, login: str, uid: int = 0) -> str:
    """Why the person who had this login is no longer live in the project, or nothing. `uid` was theirs, if known."""
    with project.open() as repository:
        user = users.find(repository, login)
    if not user:
        return f"The account {login} was deleted or renamed."
    if uid not in (0, user.uid):
        return f"The login {login} has passed to another person."
    return user.barred and f"The account {login} {user.barred}."


def named(typed: str) -> users.User:
    with open_home() as home:
        return _named_in(home, typed)


def _named_in(repository: Repository, typed: str) -> users.User:
    user = find(repository, typed)
    if not user:
        known = lookup(repository, typed) or users.find(repository, typed)
        if known and known.is_person and known.capabilities and not known.secret:
            raise OcxError(
                f"{known.login} cannot sign in yet: the account has no password. Have them open their invitation "
                f"first. `ocx reset-password {known.login}` prints a new link."
            )
        if known and known.barred and not known.own:
            raise OcxError(
                f'No person signs in to {repository.path.name} as "{typed}": the account {known.barred}. '
                "Change that under Admin, Users in Fossil, or name another login."
            )
        raise OcxError(
            f'No person signs in to {repository.path.name} as "{typed}". '
            "Check the login, and that it has a capability, under Admin, Users in Fossil."
        )
    return user


def at_terminal(typed: str | None = None, project: str | None = None) -> Actor:
    """Whom a command typed on the server acts as: the project's first Setup user, unless one is named."""
    found = _project_at_terminal(project)
    found.require_whole()
    return actor(found, login_at_terminal(typed, project))


def login_at_terminal(typed: str | None, project: str | None) -> str:
    with _project_at_terminal(project).open() as repository:
        setup = next(
            (user.login for user in users.everyone(repository) if user.enabled and "s" in user.capabilities), ""
        )
        return _named_in(repository, typed or setup).login


def _project_at_terminal(name: str | None) -> Project:
    attached = site.load()
    return Project.objects.get(name=attached.project(plain_name(name or attached.projects[0].name)).name)


def in_project_meant(typed: str | None, project: str | None, *ids: str | None) -> Actor:
    """As for a tool, the project is the one that is named, or that of an address, or else the checkout's."""
    named = one_project([project or ""], filter(None, ids))
    return at_terminal(typed, named or checkout_projects.name_of(checkouts.here()))


def admin_at_terminal(typed: str | None) -> Actor:
    admin = at_terminal(typed)
    if not admin.can("a"):
        raise NotAllowed(f"{admin.login} is no admin of {admin.project.name}. Name one with --user.")
    return admin
