"""Runs that `ocx` asks for: on a new check-in, and on a mention."""

from typing import Any

from core.mirror import authority, outbox, reader
from core.mirror.conversation import Topic, own_thread
from core.mirror.models import Artifact, Checkin, Project
from ocxlib.fossil import artifacts
from ocxlib.fossil.cards import name_of
from ocxlib.protocol import planner, post_text
from ocxlib.protocol.constants import BLOCK_BYTES, SERVER, Outcome, Role, State
from ocxlib.protocol.message_finder import Mention
from ocxlib.protocol.messages import Request
from ocxlib.protocol.planner import Sender
from patterns.models import Pattern

from . import branches
from .models import Run


def checked_in(project: Project, checkin: Checkin) -> None:
    artifact = checkin.artifact
    for pattern in Pattern.objects.filter(project=project, settings__has_key="on"):
        rules = pattern.rules
        if not checkin.is_tip_of(pattern.settings["on"]):
            continue
        # A run user's check-in is a request like any other of a run user's.
        if checkin.run and artifact.own and not planner.may_ask(Sender(artifact.sender, Role.OWN), rules):
            continue
        title = f"Runs of {pattern.name} in {artifact.receipt.at:%Y-%m}"
        root = own_thread(project, title, f"New check-ins start the pattern {post_text.as_text(pattern.name)}.\n")
        _ask(project, Topic(root, on_ticket=False), root, artifact, pattern.name, {"checkout": artifact.hash})


def mentioned(project: Project, artifact: Artifact, topic: Topic, mention: Mention) -> None:
    rules = Pattern.active(project, mention.name)
    # A broken page is asked for all the same, so that the refusal names its error.
    if artifact.own or not rules or (rules.settings and not rules.settings.mention):
        return
    if authority.judged_before(project, artifact) or artifact.receipt.number <= project.attached_at:
        return
    asker = Sender(artifact.sender, Role(artifact.role))
    if not planner.may_ask(asker, rules):
        if Pattern.any_allows(project, asker):  # as for a near miss: a stranger gets no replies to flood with
            reader.explain(project, artifact, topic, f"{asker.login} may not ask for {mention.name}")
        return
    key = f"session/{name_of(f'{topic.id}/{mention.name}'.encode())}"
    is_session = rules.settings and rules.settings.session
    if is_session and (is_listening(project, topic.id, mention.name) or outbox.holds(project, key)):
        return  # the session gets the post
    fields = branches.continuation(branches.last_on(project, topic.id, mention.name), rules, unasked=True)
    fields["prompt"] = mention.text
    if len(post_text.block(Request.kind, fields).encode()) > BLOCK_BYTES:
        cause = f"a mention may have {BLOCK_BYTES >> 10} KiB, and this one is larger"
        reader.explain(project, artifact, topic, cause)
    else:
        _ask(project, topic, artifact.hash, artifact, mention.name, fields, key)


def is_listening(project: Project, thread: str, pattern: str) -> bool:
    return (
        Run.objects.filter(project=project, thread=thread, pattern=pattern, stop="").exclude(state=State.ENDED).exists()
    )


def _ask(
    project: Project, topic: Topic, parent: str, cause: Artifact, pattern: str, fields: dict[str, Any], key: str = ""
) -> None:
    request = Request.read({"pattern": pattern, **fields, "asker": cause.sender or None, "cause": cause.hash})
    outbox.add(project, topic.reply(parent, SERVER, post_text.post(request)), key=key)


def runs_for(project: Project, pattern: str, checkin: str) -> list[Run]:
    """The run that a check-in started, and those that asked for the very same again."""
    first = Run.objects.filter(project=project, pattern=pattern, cause=checkin).first()
    same = Run.objects.filter(project=project, pattern=pattern, thread=first.thread) if first else Run.objects.none()
    found = same.filter(request__checkout=checkin).order_by("position")
    return [run for run in found if not run.denied and run.request.keys() <= {"pattern", "checkout", "asker", "cause"}]


def mark_checkin(run: Run, outcome: Outcome) -> None:
    """Fossil's timeline shows the tag beside the check-in."""
    checkin = run.request.get("checkout")
    if isinstance(checkin, str) and run in (runs := runs_for(run.project, run.pattern, checkin)):
        signs = {each.outcome: "-" for each in runs if each.outcome} | {outcome: "+"}
        names = {f"sym-{'-'.join(run.pattern.split())}-{word}": sign for word, sign in signs.items()}
        tags = tuple(artifacts.Tag(sign, name, checkin) for name, sign in names.items())
        outbox.add(run.project, artifacts.Control(date=artifacts.next_date(), user=SERVER, tags=tags))
