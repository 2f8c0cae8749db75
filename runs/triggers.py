"""Runs that `ocx` asks for: on a new check-in, and on a mention."""

from typing import Any

from ocxweb.fossil import artifacts
from ocxweb.mirror import authority, outbox
from ocxweb.mirror.conversation import Place, own_thread
from ocxweb.mirror.models import Artifact, Checkin, Project
from ocxweb.protocol import planning, writing
from ocxweb.protocol.finder import Mention
from ocxweb.protocol.messages import Request
from ocxweb.protocol.planning import Sender
from ocxweb.protocol.words import SERVER, Outcome, Role, State
from patterns.models import Pattern

from . import branches
from .models import Run

_PROMPT_CHARACTERS = 30_000


def checked_in(sender: Project, checkin: Checkin, **_: object) -> None:
    artifact = checkin.artifact
    for pattern in Pattern.objects.filter(project=sender, settings__has_key="on"):
        rules = pattern.rules
        if not checkin.is_tip_of(pattern.settings["on"]):
            continue
        # A run user's check-in is a request like any other of a run user's.
        if checkin.run and not planning.may_ask(Sender(artifact.sender, Role.OWN), rules):
            continue
        title = f"Runs of {pattern.name} in {artifact.receipt.at:%Y-%m}"
        root = own_thread(sender, title, f"New check-ins start the pattern {writing.as_text(pattern.name)}.\n")
        _ask(sender, Place(root, on_ticket=False), root, artifact, pattern.name, {"checkout": artifact.hash})


def mentioned(sender: Project, artifact: Artifact, place: Place, mention: Mention, **_: object) -> None:
    rules = Pattern.in_force(sender, mention.name)
    if artifact.own or not rules or not rules.settings or not rules.settings.mention:
        return
    if authority.judged_before(sender, artifact) or artifact.receipt.number <= sender.attached_at:
        return
    if not planning.may_ask(Sender(artifact.sender, Role(artifact.role)), rules):
        return
    listening = Run.objects.filter(project=sender, thread=place.id, pattern=mention.name).exclude(state=State.ENDED)
    if rules.settings.session and listening.filter(stop="").exists():
        return  # the session gets the post
    fields = branches.going_on(sender, place.id, rules, unmerged_only=True)
    _ask(sender, place, artifact.hash, artifact, mention.name, fields | {"prompt": mention.text[:_PROMPT_CHARACTERS]})


def _ask(project: Project, place: Place, parent: str, cause: Artifact, pattern: str, fields: dict[str, Any]) -> None:
    request = Request.read({"pattern": pattern, **fields, "asker": cause.sender or None, "cause": cause.hash})
    outbox.add(project, place.reply(parent, SERVER, writing.post(request)))


def mark_checkin(run: Run, outcome: Outcome) -> None:
    """Fossil's timeline shows the tag beside the check-in."""
    if run.cause and run.request.get("checkout") == run.cause:
        name = f"sym-{'-'.join(run.pattern.split())}-{outcome}"
        tags = (artifacts.Tag("+", name, run.cause),)
        outbox.add(run.project, artifacts.Control(date=artifacts.next_date(), user=SERVER, tags=tags))
