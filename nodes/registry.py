"""Which nodes there are: their pages, tokens, and users in Fossil and Redis."""

import logging
import secrets
from dataclasses import dataclass
from itertools import count

from django.utils import timezone

from core.accounts import tokens
from core.accounts.people import Actor
from core.mirror import outbox, pages, repository_setup, sync, write_lock
from core.mirror.models import Project
from ocxlib import events, paths, site
from ocxlib.errors import Corrupt, NotFound, OcxError
from ocxlib.fossil import administration, users
from ocxlib.protocol import post_text
from ocxlib.protocol.constants import NODE_PREFIX, SERVER, plain_name
from ocxlib.protocol.pages import Node as NodePage
from ocxlib.protocol.schemas import Invalid
from runs import lease_expiry
from runs.models import Lease

from . import hot_queries, redis_users, wire
from .models import Node, NodeStatus

LOCAL = wire.LOCAL
OUTDATED = (
    "This node's version of OCX is too old for its server, or too new, so it gets no runs. Start it with --follow if "
    "the server runs a release. Otherwise install the server's version, as its page on the admin site shows."
)
_POOL = "pool-"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class KnownNode:
    page: Node
    node_status: NodeStatus | None

    @property
    def name(self) -> str:
        return self.page.name

    @property
    def status(self) -> str:
        if self.page.fault:
            return "broken"
        if self.node_status and self.node_status.outdated:
            return "outdated"
        if not self.node_status or not self.node_status.online:
            return "offline"
        if self.node_status.problem and not self.node_status.engines:
            return "broken"
        if self.node_status.draining or self.node_status.following:
            return "draining"
        settings = self.page.parsed
        return "paused" if settings.paused or not settings.slots else "ready"

    @property
    def problem(self) -> str:
        if self.page.fault:
            return f"The page {self.page.key} is broken: {self.page.fault}. An admin must correct it."
        if not self.node_status:
            return ""
        return OUTDATED if self.node_status.outdated else self.node_status.problem

    @property
    def version(self) -> str:
        said = self.node_status
        return (said.version + f", release {said.release[:10]}" * bool(said.archive)) if said else ""


def pages_at_home() -> list[Node]:
    return hot_queries.pages([home.name for home in site.load().projects[:1]])


def shows_to(actor: Actor) -> bool:
    return actor.can("j") or actor.sender.role.develops


def known() -> list[KnownNode]:
    events.depends_on(events.NODES)
    node_statuses = {each.name: each for each in hot_queries.statuses()}
    return [KnownNode(page, node_statuses.get(page.name)) for page in pages_at_home()]


def logins() -> list[str]:
    """The Fossil users that OCX needs in every project."""
    return [
        SERVER,
        *(NODE_PREFIX + name for name in sorted({LOCAL, *NodeStatus.objects.values_list("name", flat=True)})),
    ]


def add(name: str, *, user: str, labels: list[str] | None = None, slots: int | None = None) -> str:
    """Returns its token."""
    name = plain_name(name)
    if why := NodePage.name_error("", name):
        raise OcxError(f'"{name}" will not do: {why}. Choose another name.')
    configure(name, user=user, labels=labels, slots=slots)
    return grant_access(name)


def configure(name: str, *, user: str, **changes: object) -> None:
    """Writes the node's page as `user`, if it is new or changes."""
    home = Project.attached()[0]
    home.require_whole()
    sync.catch_up_if_behind(home)
    page = Node.objects.filter(project=home, name=name).first()
    given = {key: value for key, value in changes.items() if value is not None}
    try:
        settings = NodePage.read(((page.settings or {}) if page else {"slots": NodePage().slots}) | given)
    except Invalid as error:
        raise OcxError(f"The node's settings are not valid: {error}.") from error
    # A broken page is left for its admin to correct: rewriting it would drop what they meant.
    if not page or (not page.fault and settings.fields() != page.settings):
        prose = page.prose if page else f"The node {name} takes runs by these settings. An admin may edit them."
        sync.write(home, pages.next_version(home, NodePage.prefix + name, user, post_text.page(settings, prose)))


def named(typed: str) -> Node:
    nodes = {page.name: page for page in pages_at_home()}
    if plain_name(typed) not in nodes:
        raise NotFound(f'There is no node "{typed.strip()}". The nodes are: {", ".join(nodes) or "none"}.')
    return nodes[plain_name(typed)]


def set_paused(node: Node, user: str, paused: bool) -> None:
    if node.fault:
        raise OcxError(f"{node.key} is broken, which pauses it. Correct it first.")
    configure(node.name, user=user, paused=paused)


def check_removable(name: str) -> None:
    if name == LOCAL:
        raise OcxError("`ocx up` would add the node local again. Pause it instead.")


def remove(node: Node, user: str) -> None:
    check_removable(node.name)
    try:
        sync.write(node.project, pages.next_version(node.project, node.key, user, ""))
    finally:
        revoke_access(node.name)  # also if the write must wait


def join(running: list[str]) -> str:
    """The token of the first pool node that is not in use, so that replicas leave no pile of names."""
    with paths.turn("join"):
        taken = {each.name for each in NodeStatus.objects.all() if each.online} | set(running)
        taken |= set(Lease.objects.values_list("node", flat=True))
        name = next(name for number in count(1) if (name := f"{_POOL}{number}") not in taken)
        token = add(name, user=SERVER)
        NodeStatus.objects.filter(name=name).update(seen=timezone.now())
    return token


def grant_access(name: str) -> str:
    """Gives the node its Fossil users, and returns a token. An earlier token ends, and so do the passwords it gave."""
    for project in Project.readable():
        with project.open() as repository:
            repository_setup.check_logins(repository, [NODE_PREFIX + name])
    token, digest = tokens.mint("ocxnode")
    NodeStatus.objects.update_or_create(name=name, defaults={"digest": digest, "seen": None, "draining": False})
    redis_users.update()
    _update_users_where_possible()
    return token


def revoke_access(name: str) -> None:
    NodeStatus.objects.filter(name=name).delete()
    redis_users.update()
    lease_expiry.revoke(name, "was removed")  # the other nodes find its runs when they next ask
    _update_users_where_possible()


def _update_users_where_possible() -> None:
    for project in Project.attached():
        try:
            update_users(project)
        except (OcxError, Corrupt) as error:
            log.warning("The nodes' users in %s are updated once that works again. %s", project.name, error)


def update_users(project: Project) -> None:
    """Each node has a Fossil user, whose password changes with its token.

    That of a removed node is disabled and not deleted, so that its receipts keep their name.
    """
    with paths.turn(f"{project.name}.node-users"), project.open() as repository:
        # The local node gets a new token at each start, and keeps its password.
        salts = {NODE_PREFIX + each.name: each.digest[:16] for each in hot_queries.statuses() if each.name != LOCAL}
        if (home := Project.attached()[0]).ready:
            kept = {NODE_PREFIX + name for name in (LOCAL, *(page.name for page in pages_at_home()))} | salts.keys()
            nodes = (user for user in users.everyone(repository) if user.own and user.login.startswith(NODE_PREFIX))
            for login in {user.login for user in nodes if user.enabled} - kept:
                home.require_whole()
                write_lock.require_free(repository)
                administration.set_user(repository, login, "", secrets.token_hex(16))
        repository_setup.give_passwords(repository, salts)


def revoke_removed(project: Project) -> None:
    """For a page that an admin has emptied in Fossil."""
    if project.name == site.load().projects[0].name:
        for name in {each.name for each in hot_queries.statuses()} - {LOCAL, *(page.name for page in pages_at_home())}:
            if Project.objects.filter(pk=project.pk, ready=True).exists():
                revoke_access(name)


def copy_pages(project: Project) -> None:
    """Keeps another project's node pages equal to the home project's."""
    if project.name == site.load().projects[0].name:
        return
    if not (home := Project.attached()[0]).ready:
        return
    for name in set(Node.objects.filter(project__in=[home, project]).values_list("name", flat=True)):
        key = NodePage.prefix + name
        original, copy = (version.text if (version := pages.active(each, key)) else "" for each in (home, project))
        if original != copy and pages.versions(home, key).exists() and not outbox.holds(project, key):
            home.require_whole()
            outbox.add(project, pages.next_version(project, key, SERVER, original), key=key)
