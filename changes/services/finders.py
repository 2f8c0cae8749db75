"""Find a change, a branch or a ticket by what someone has typed."""

import re
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import parse_qsl, unquote

from changes.models import CLOSED, OPEN, Change
from changes.status import Status
from core.accounts.people import Actor
from core.mirror import lookup, sync
from core.mirror.models import Checkin, Ticket
from ocxlib.errors import NotFound
from ocxlib.fossil import checkins, git_ids
from ocxlib.protocol import strict_json
from ocxlib.protocol.constants import default_branch
from runs.models import Run


def branch_in(actor: Actor, typed: str) -> str:
    """A branch's name in Fossil, from that, its name in git, or the address of its change or of its page in Fossil."""
    named = ""
    if url := lookup.as_url(typed):
        named = dict(parse_qsl(url.query)).get("branch") or unquote(url.path.partition("/changes/")[2]).strip("/")
    name = strict_json.storable(named or lookup.checkout(typed))
    with actor.project.open() as repository:
        meant = list(checkins.spellings(repository, name)) if name else []
    return meant[0] if len(meant) == 1 else name


def branch_or_change(actor: Actor, typed: str) -> str | Change:
    """The address of a change by its id means that one, and no later change of its branch."""
    url = lookup.as_url(typed)
    return find(actor, typed) if url and re.search(r"/change/[0-9a-f]+/?$", url.path) else branch_in(actor, typed)


def find(actor: Actor, branch: str) -> Change:
    """The branch's latest change. A change's id finds it too, and so does that of the run that made the branch."""
    actor.require("o")
    visible, name, prefix = Change.objects.visible_to(actor), branch_in(actor, branch), lookup.hash_in(branch)
    if not (found := visible.latest_of(actor.project, name)):
        sync.catch_up(actor.project)  # it may have been proposed a moment ago
        found = visible.latest_of(actor.project, name)
    if not found and len(prefix) >= 10:
        found = visible.filter(lookup.beginning("key", Run.key_of(actor.project.name, prefix))).first()
        found = found or visible.latest_of(actor.project, default_branch(prefix))
    if not found:
        raise NotFound(f'The branch "{name[:200]}" has no change that you may see. Check its name, or propose it.')
    actor.note_read(found.topic.right)
    if actor.hidden_checkins:
        actor.check_not_hidden(Status(found).tip)
    return found


@dataclass(frozen=True)
class Unproposed:
    name: str
    tip: str
    sender: str
    at: datetime
    comment: str


def unproposed(actor: Actor, most: int = 100) -> list[Unproposed]:
    """The newest of the open branches that have work of their own, and no open or closed change."""
    actor.require("o")
    project, found = actor.project, dict[str, Unproposed]()
    states = dict(Change.objects.filter(project=project).order_by("position").values_list("branch", "state"))
    hidden = actor.hidden_checkins
    with project.open() as repository:
        main = checkins.main_branch(repository)
        for name, tip in checkins.unmerged_leaves(repository, checkins.tip(repository, main)):
            if name in (main, *found) or states.get(name) in (OPEN, CLOSED) or tip in hidden:
                continue
            if name.startswith((git_ids.DROPPED, git_ids.TAGGED)):
                continue
            rows = Checkin.objects.filter(artifact__project=project, artifact__hash=tip)
            row = rows.select_related("artifact__receipt").first()
            if row and not checkins.taken_in_as(repository, checkins.merge_target(repository, tip)[1], tip):
                found[name] = Unproposed(name, tip, row.artifact.sender, row.artifact.receipt.at, row.comment)
            if len(found) == most:
                break
    return list(found.values())


def ticket(actor: Actor, typed: str) -> str | None:
    if not typed.strip():
        return None
    actor.require("r")
    return lookup.by_prefix(Ticket.objects.filter(project=actor.project), "uuid", typed, "ticket").uuid
