"""What a person can do with runs. Each verb checks the person's rights, then writes a message in their name."""

import re
from typing import Any

from ocxweb.accounts.people import Actor
from ocxweb.errors import NotAllowed, OcxError
from ocxweb.fossil import artifacts
from ocxweb.mirror import sync
from ocxweb.protocol import finder, lifecycle, planning, writing
from ocxweb.protocol.messages import Request, Start, Stop
from ocxweb.protocol.words import BLOCK_BYTES, State
from patterns.models import Pattern

from .models import Run


class NoSuchRun(OcxError):
    pass


def find(actor: Actor, run: str) -> Run:
    """Takes a run's id, or a unique prefix of it."""
    prefix = run.strip().lower()
    key = Run.key_of(actor.project.name, prefix)
    matching = Run.objects.visible_to(actor).filter(pk__gte=key, pk__lt=key + "g").select_related("project")
    found = list(matching[:2]) if re.fullmatch(r"[0-9a-f]{4,64}", prefix) else []
    if len(found) != 1:
        raise NoSuchRun(f"{(len(found) and 'More than one') or 'No'} run that you may see begins with {prefix[:64]}.")
    return found[0]


def create(actor: Actor, pattern: str, prompt: str = "", checkout: str = "") -> Run:
    """Asks for a run on a new forum thread."""
    given = {"pattern": pattern, "prompt": finder.normalized(prompt).strip(), "checkout": checkout.strip()}
    request = _checked(actor, {name: value for name, value in given.items() if value})
    post = artifacts.ForumPost(
        date=artifacts.next_date(), user=actor.login, title=f"Run {request.pattern}", text=writing.post(request)
    )
    return _written(actor, post)


def again(actor: Actor, run: Run) -> Run:
    """Asks for the same once more, under the earlier request."""
    return _written(actor, run.place.reply(run.hash, actor.login, writing.post(_checked(actor, run.request))))


def start(actor: Actor, run: Run) -> None:
    _send(actor, run, Start(run=run.hash))


def stop(actor: Actor, run: Run, note: str = "") -> None:
    _send(actor, run, Stop(run=run.hash, note=note.strip()[:500]) if note.strip() else Stop(run=run.hash))


def open_to(actor: Actor, run: Run) -> set[str]:
    """The verbs that would work on this run now."""
    verbs: set[str] = {
        message.kind
        for message in (Start(run=run.hash), Stop(run=run.hash))
        if lifecycle.has_effect(run.standing, message) and not lifecycle.objection(run.standing, message, actor.sender)
    }
    if run.state == State.ENDED:
        try:
            _checked(actor, run.request)
        except OcxError:
            return verbs
        verbs.add("again")
    return verbs


def _checked(actor: Actor, fields: dict[str, Any]) -> Request:
    in_force = Pattern.in_force(actor.project, planning.pattern_named(fields))
    try:
        planning.plan(fields, actor.sender, in_force)
    except planning.Refusal as refusal:
        allowed = planning.may_ask(actor.sender, in_force)
        raise (OcxError if allowed else NotAllowed)(str(refusal)) from refusal
    request = Request.read(fields)
    if len(writing.block(request.kind, request.fields()).encode()) > BLOCK_BYTES:
        raise OcxError(f"The request is larger than {BLOCK_BYTES >> 10} KiB. Shorten the prompt.")
    return request


def _written(actor: Actor, post: artifacts.Artifact) -> Run:
    return find(actor, sync.write(actor.project, post))


def _send(actor: Actor, run: Run, message: Start | Stop) -> None:
    if objection := lifecycle.objection(run.standing, message, actor.sender):
        raise NotAllowed(objection)
    if not lifecycle.has_effect(run.standing, message):
        raise OcxError(f"Run {run.hash[:10]} needs no {message.kind} any more. Nothing was changed.")
    sync.write(actor.project, run.place.reply(run.hash, actor.login, writing.post(message)))
