"""Runs that `ocx` asks for: on a new check-in, on a tag, and on a mention."""

from typing import Any

from django.utils import timezone

from core.mirror import authority, outbox, reader
from core.mirror.conversation import Topic, own_thread
from core.mirror.models import Artifact, Checkin, Post, Project, Tag
from ocxlib.fossil import artifacts, checkins
from ocxlib.fossil.cards import name_of
from ocxlib.protocol import message_finder, planner, post_text
from ocxlib.protocol.constants import BLOCK_BYTES, SERVER, Outcome, Role, State
from ocxlib.protocol.globs import matches
from ocxlib.protocol.lifecycle import SUPERSEDED
from ocxlib.protocol.message_finder import Mention
from ocxlib.protocol.messages import Request
from ocxlib.protocol.planner import Sender
from ocxlib.protocol.schemas import Invalid
from patterns.models import Pattern

from . import branches, path_filters, refs, superseding
from .checks import PLAIN_FIELDS
from .models import Run


def checked_in(project: Project, checkin: Checkin) -> None:
    artifact = checkin.artifact
    for pattern in Pattern.objects.filter(project=project, settings__has_any_keys=["on", "on_tags"]):
        rules = pattern.rules
        # A run user's check-in is a request like any other of a run user's.
        if checkin.run and artifact.own and not planner.may_ask(Sender(artifact.sender, Role.OWN), rules):
            continue
        settings = rules.settings
        if settings and checkin.is_tip_of(settings.on) and path_filters.lets_through(pattern, settings, checkin):
            superseding.cancel_before(pattern, checkin)
            held = {"manual": True} if not settings.manual and _needs_go(pattern, checkin) else {}
            ask_on_own_thread(pattern, {"checkout": artifact.hash, **held, **_behind(artifact)})
        _ask_for_tags(pattern, checkin, artifact)


def _needs_go(pattern: Pattern, checkin: Checkin) -> bool:
    """Someone who adds to an agent's branch, as by applying a suggestion, has not given its code the secrets."""
    made = Checkin.objects.filter(project=pattern.project_id, branch=checkin.branch, artifact__own=True).exclude(run="")
    if not (pattern.has_secrets(checkin.branch) and made.exists()):
        return False
    with pattern.project.open() as repository:
        target_tip = checkins.merge_target(repository, checkin.artifact.hash)[1]
        unmerged = checkins.ancestry_beyond(repository, checkin.artifact.hash, target_tip, -1)
    agents = made.filter(artifact__hash__in=unmerged).values_list("artifact__sender", flat=True)
    return not all(planner.may_ask(Sender(each, Role.OWN), pattern.rules) for each in agents)


def tagged(project: Project, checkin: Checkin, by: Artifact) -> None:
    for pattern in Pattern.objects.filter(project=project, settings__has_key="on_tags"):
        _ask_for_tags(pattern, checkin, by)


def _ask_for_tags(pattern: Pattern, checkin: Checkin, arrived: Artifact) -> None:
    """Once for each tag and check-in, however often the tag is taken off and added again."""
    project, name, globs = pattern.project, checkin.artifact.hash, pattern.settings.get("on_tags")
    if not globs:
        return
    with project.open() as repository:
        tags = refs.tags_of(repository, name)
    for tag, source in tags.items():
        # A tag may have come before its check-in. One that comes after it is read in its own turn.
        added = Artifact.objects.filter(project=project, hash=source, turn__lte=arrived.turn, own=False).first()
        if not added or arrived.hash not in (name, source) or authority.is_copy(added):
            continue
        if not matches(tag, globs, any_case=True):
            continue
        causes = Tag.objects.filter(target=name, project=project, name=f"sym-{tag}").values_list("artifact__hash")
        earlier = Run.objects.filter(cause__in=[name, *(each for (each,) in causes)], project__name=project.name)
        asked = {(run.pattern, run.request.get("checkout"), run.request.get("tag")) for run in earlier}
        key = f"tag/{name_of(repr((pattern.name, name, tag)).encode())}"
        if (pattern.name, name, tag) not in asked and not outbox.holds(project, key):
            try:
                ask_on_own_thread(pattern, {"checkout": name, "tag": tag, **_behind(added)}, key)
            except Invalid as error:
                reader.add_finding(added, "ignored", f"This tag cannot start {pattern.name}: {error}.")


def ask_on_own_thread(pattern: Pattern, fields: dict[str, Any], key: str = "") -> None:
    request, title = (
        Request.read({"pattern": pattern.name, **fields}),
        f"Runs of {pattern.name} in {timezone.now():%Y-%m}",
    )
    text = f"Check-ins, tags or a schedule start the pattern {post_text.as_text(pattern.name)}.\n"
    root = own_thread(pattern.project, title, text)
    outbox.add(pattern.project, Topic(root, on_ticket=False).reply(root, SERVER, post_text.post(request)), key=key)


def _behind(cause: Artifact) -> dict[str, Any]:
    return {"asker": cause.sender or None, "cause": cause.hash}


def has_answered(run: Run) -> bool:
    return bool(run.ended and run.started and run.pattern and run.plan and run.planned.user) and not run.is_attempt


def addressed_by(project: Project, reply: Post) -> Mention | None:
    """A plain reply to an agent's answer is for that agent."""
    artifact, text = reply.artifact, message_finder.normalized(reply.text).strip()
    if not text or artifact.receipt.number <= project.attached_at:
        return None
    posts = Post.objects.filter(artifact__project=project, artifact__hash=reply.parent, artifact__own=True)
    request, sender = posts.values_list("parent", "artifact__sender").first() or ("", "")
    run = Run.objects.filter(pk=Run.key_of(project.name, request)).first() if request else None
    if not (run and has_answered(run) and (reply.parent == run.ended_hash or sender == run.planned.user)):
        return None
    rules = Pattern.active(project, run.pattern)
    return Mention(run.pattern, text, answers=run.hash) if rules and rules.settings and rules.settings.mention else None


def mentioned(project: Project, artifact: Artifact, topic: Topic, mention: Mention) -> None:
    rules = Pattern.active(project, mention.name)
    # A broken page is asked for all the same, so that the refusal names its error.
    if artifact.own or not rules or (rules.settings and not rules.settings.mention):
        return
    if authority.judged_before(project, artifact) or artifact.receipt.number <= project.attached_at:
        return
    asker = Sender(artifact.sender, Role(artifact.role))
    if not planner.may_ask(asker, rules):
        # As for a near miss: a stranger gets no replies to flood with.
        if Pattern.any_allows(project, asker) and not mention.answers:
            reader.explain(project, artifact, topic, f"{asker.login} may not ask for {mention.name}")
        return
    key = f"session/{name_of(f'{topic.id}/{mention.name}'.encode())}"
    is_session = rules.settings and rules.settings.session
    if is_session and (is_listening(project, topic.id, mention.name) or outbox.holds(project, key)):
        return  # the session gets the post
    earlier = branches.last_on(project, topic.id, mention.name, rather=mention.answers)
    fields = branches.continuation(earlier, rules, unasked=True)
    fields["prompt"] = mention.text
    if len(post_text.block(Request.kind, fields).encode()) > BLOCK_BYTES:
        cause = f"a mention may have {BLOCK_BYTES >> 10} KiB, and this one is larger"
        reader.explain(project, artifact, topic, cause)
    else:
        request = Request.read({"pattern": mention.name, **fields, **_behind(artifact)})
        outbox.add(project, topic.reply(artifact.hash, SERVER, post_text.post(request)), key=key)


def is_listening(project: Project, thread: str, pattern: str) -> bool:
    unended = Run.objects.filter(project=project, thread=thread, pattern=pattern, stop="").exclude(state=State.ENDED)
    return any(run.plan and run.planned.session for run in unended)


def ask_for_unheard(session: Run, heard: int) -> None:
    """Mentions that came as the session was ending, after the turn `heard`, start the next one."""
    project, rules = session.project, Pattern.active(session.project, session.pattern)
    # Only a post that was read as a message or a mention has its sender's role.
    late = session.topic.rows(project).filter(artifact__turn__gt=heard, artifact__own=False).exclude(artifact__role="")
    for row in late.select_related("artifact").order_by("artifact__turn"):
        artifact, mention = row.artifact, message_finder.mention(row.text)
        if message_finder.find(row.text) or not planner.may_ask(Sender(artifact.sender, Role(artifact.role)), rules):
            continue
        mention = mention or (addressed_by(project, row) if isinstance(row, Post) else None)
        was_asked = Run.objects.filter(project=project, cause=artifact.hash).exists()
        if mention and mention.name == session.pattern and not was_asked:
            mentioned(project, artifact, session.topic, mention)


def runs_for(project: Project, pattern: str, checkin: str) -> list[Run]:
    """The run that a check-in started, and those that asked for the very same again."""
    first = Run.objects.filter(project=project, pattern=pattern, cause=checkin).exclude(request__has_key="tag").first()
    same = Run.objects.filter(project=project, pattern=pattern, thread=first.thread) if first else Run.objects.none()
    found = same.filter(request__checkout=checkin).order_by("position")
    return [run for run in found if not run.denied and run.request.keys() <= PLAIN_FIELDS]


def mark_checkin(run: Run, outcome: Outcome) -> None:
    """Fossil's timeline shows the tag beside the check-in."""
    checkin = run.request.get("checkout")
    if outcome == Outcome.STOPPED and run.stop.startswith(SUPERSEDED):
        return
    if isinstance(checkin, str) and run in (runs := runs_for(run.project, run.pattern, checkin)):
        signs = {each.outcome: "-" for each in runs if each.outcome} | {outcome: "+"}
        names = {f"sym-{'-'.join(run.pattern.split())}-{word}": sign for word, sign in signs.items()}
        tags = tuple(artifacts.Tag(sign, name, checkin) for name, sign in names.items())
        outbox.add(run.project, artifacts.Control(date=artifacts.next_date(), user=SERVER, tags=tags))
