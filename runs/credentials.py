"""A run user: its Fossil account, and what a run may do in its name."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from django.db.models import Value
from django.db.models.functions import Concat

from core.accounts import people
from core.accounts.people import Actor, Clearance, OnRun
from core.mirror import repository_setup, write_lock
from core.tools import registry
from ocxlib.errors import Busy, NotAllowed, NotFound, OcxError
from ocxlib.fossil import users
from ocxlib.protocol.constants import Role, State, plain_name
from ocxlib.protocol.planner import Sender
from ocxlib.tools.client import Json
from ocxlib.tools.definition import Tool

from . import isolation, rights
from .models import READING, Lease, Run

_TOOLS = {
    *("status", "create", "stop", "log", "read_plan", "read_pipeline", "read_comparison", "receipt"),
    *("post", "read_thread", "read_ticket", "read_chat", "read_wiki", "read_file", "read_diff", "read_attachment"),
    *("propose", "read_change", "review", "reply_to_comment"),
    *("search", "read_source", "read_catalogue", "ask"),
    *("brain_digest", "brain_search", "brain_preview", "brain_get", "brain_egress_preview", "brain_feedback"),
    *("brain_ingest", "brain_correct", "brain_forget"),
}
"""Those that a run may call. A new tool is for people only, until it is named here."""


def provide(run: Run, user: str) -> None:
    """It has no capability: only OCX's writer can act in its name. Raises if someone else has made that login."""
    with run.project.open() as repository:
        path = repository.path
        # The claim's transaction must not wait for Fossil.
        if not users.find(repository, user) and not write_lock.is_free(repository, write_lock.BRIEF_SECONDS):
            raise Busy(f"Another program holds the write lock on {path.name}.")
    repository_setup.attach(path, [user])


def user_of(run: Run, *, if_lapsed: type[OcxError] = OcxError) -> str:
    """A push that is NotAllowed makes the node give the run up. A lapsed run must still report its end."""
    user = (run.started or {}).get("user")
    if not user or run.started["limits"]["no_password"] or run.state != State.RUNNING:
        raise NotAllowed('This run has no credential. An admin can give its pattern a "user".')
    if why := rights.lapse(run):
        raise if_lapsed(why)
    return str(user)


@dataclass(frozen=True)
class RunCaller:
    run: Run

    def actor(self, project: str = "", *, writing: bool = False) -> Actor:
        run, sender = self.run, Sender(user_of(self.run, if_lapsed=NotAllowed), Role.OWN)
        if plain_name(project) not in ("", run.project_id):
            raise NotAllowed(f"A run works only in its own project, {run.project_id}. Leave the project out.")
        scope = OnRun(
            id=run.hash,
            principal=run.principal,
            topic=run.topic,
            own_thread=run.started["limits"]["own_thread"]
            or run.is_attempt,  # only that thread is hidden from the others
            depth=run.depth,
            note_read=partial(_note_read, run),
            needs=run.post_needs,
            is_attempt=run.is_attempt,
            hidden=isolation.hidden_from(run),
            is_sealed=run.is_sealed,
        )
        return replace(people.actor(run.project, run.principal), sender=sender, run=scope, clearance=_clearance(run))


def _note_read(run: Run, capabilities: Collection[str]) -> None:
    for capability in set(READING).intersection(capabilities):
        Lease.objects.filter(run=run).exclude(needs__contains=capability).update(
            needs=Concat("needs", Value(capability))
        )


def _clearance(run: Run) -> Clearance:
    plan = run.planned
    return Clearance(hosted=plan.hosted, writes=plan.memory == "write", writer=f"pattern/{plan.pattern or run.hash}")


def descriptions(run: Run) -> list[Json]:
    return [tool for tool in registry.descriptions(_clearance(run).writes) if tool["name"] in _TOOLS]


def tool(name: str) -> Tool:
    found = registry.find(name)
    if found.name not in _TOOLS:
        raise NotFound(f"A run has no tool {found.name}. To try a pattern on your files, call trial.")
    return found
