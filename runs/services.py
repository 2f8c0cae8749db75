"""What a person can do with runs. Each verb checks the person's rights, then writes a message in their name."""

from pathlib import Path
from typing import Any

from django.db.models import Q

from core.accounts import audience, people
from core.accounts.people import Actor
from core.mirror import lookup, sealed_files, sync
from core.mirror.conversation import Topic
from ocxlib import job_artifacts
from ocxlib.errors import NotAllowed, NotFound, OcxError
from ocxlib.fossil import artifacts, checkins
from ocxlib.protocol import lifecycle, message_finder, planner, post_text
from ocxlib.protocol.constants import BLOCK_BYTES, STOP_NOTE_CHARACTERS, State
from ocxlib.protocol.messages import Request, Start, Stop
from patterns.models import Pattern

from . import branches, refs
from .models import Run


def find(actor: Actor, run: str) -> Run:
    """The address of a run's `started` or `ended` finds it too."""
    name = lookup.hash_in(run)
    visible = Run.objects.visible_to(actor).select_related("project")
    try:
        return lookup.by_prefix(visible, "key", run, "run", stored_after=Run.key_of(actor.project.name, ""))
    except NotFound:
        if len(name) >= 10:
            reported = Q(started_hash__startswith=name) | Q(ended_hash__startswith=name)
            if found := visible.filter(reported).first():
                return found
        raise


def find_with_output(actor: Actor, run: str) -> Run:
    found = find(actor, run)
    if not found.shows_output_to(actor):
        raise NotAllowed(why_no_output(actor, found))
    if not actor.run or found.hash != actor.run.id:
        actor.note_read(found.output_needs)
        if actor.run and found.has_read_items:
            sealed_files.note_items_read(
                found.project_id, actor.run.id, sealed_files.items_read(found.project_id, found.hash)
            )
    return found


def artifacts_of(job: Run) -> Path:
    """Their tar archive. The caller has checked that its output may be read."""
    if not (digest := (job.ended or {}).get("artifacts")):
        raise NotFound(f"Run {job.hash[:10]} stored no artifacts. Name a job that has some.")
    if not (path := job_artifacts.path_of(job.project_id, digest)).exists():
        raise NotFound("Its artifacts were cleaned up. Run the pipeline again to make new ones.")
    return path


def why_no_output(actor: Actor, run: Run) -> str:
    if run.is_closed_to_model_of(actor):
        return (
            "This run has read items of the memory that are not public, so no hosted model gets its output. "
            "Read it in the dashboard, or with a token that was made with --local."
        )
    lacking = " and ".join(
        f"{people.RIGHTS[capability]} ({capability})" for capability in sorted(run.output_needs - actor.capabilities)
    )
    return f"This run's output draws on {lacking}, which you may not read. Ask an admin of this project."


def create(
    actor: Actor,
    pattern: str,
    prompt: str = "",
    checkout: str = "",
    thread: str = "",
    go_on: bool | Run = False,
    **more: Any,
) -> Run:
    """Asks on a thread or a ticket, or else on a new thread. `more` are other fields of the request.

    `go_on` continues that run's branch, or if it is True the last branch made on the thread.
    """
    given = {"pattern": Pattern.named_by(actor.project, pattern), "prompt": message_finder.normalized(prompt).strip()}
    given |= {"checkout": lookup.checkout(checkout), **more}
    fields: dict[str, Any] = {name: value for name, value in given.items() if value or name == "pattern"}
    if actor.run:
        thread, fields["cause"] = thread.strip() or actor.run.id, actor.run.id
    topic, parent = lookup.topic(actor.project, thread, actor.capabilities) if thread.strip() else (None, "")
    actor.check_topic(topic)
    if go_on:
        active = Pattern.active(actor.project, planner.pattern_named(fields))
        earlier = go_on if isinstance(go_on, Run) else branches.last_on(actor.project, topic.id if topic else "")
        if not (branch := branches.continuation(earlier, active)):
            raise OcxError("No ended run there has left an open branch to continue. Ask for a fresh run.")
        fields = branch | fields | {"limits": branch.get("limits", {}) | fields.get("limits", {}) or None}
    request = _checked(actor, fields)
    _check_words(actor, topic, request.prompt)
    if actor.hidden_checkins and request.checkout is not False:
        with actor.project.open() as repository:
            actor.check_not_hidden(checkins.resolve(repository, request.checkout))
    if topic:
        return _written(actor, topic.reply(parent, actor.login, post_text.post(request)))
    post = artifacts.ForumPost(
        date=artifacts.next_date(), user=actor.login, title=f"Run {request.pattern}", text=post_text.post(request)
    )
    return _written(actor, post)


def again(actor: Actor, run: Run, **more: Any) -> Run:
    """Asks for the same once more, on the same check-in. `more` are fields that replace its own."""
    request = _repeated(actor, run, **_same_checkout(run) | more)
    return _written(actor, run.topic.reply(run.hash, actor.login, post_text.post(request)))


def again_on_newest(actor: Actor, run: Run) -> Run:
    """The same, but on the newest check-in of its branch."""
    actor.require("o")
    _repeated(actor, run)  # a missing right is the first thing to say
    if not (tip := _newer_checkin(run)):
        raise OcxError("Its branch has no newer check-in. Press Run again.")
    return again(actor, run, checkout=tip)


def _is_pinnable(run: Run) -> bool:
    """One that pushes to a named branch continues from that branch's tip, or it would fork it."""
    return bool(run.checkin and run.plan and not (run.planned.has_credential and run.planned.limits.branch))


def _same_checkout(run: Run) -> dict[str, str]:
    """A tag that is still on the check-in stays, since the program is told of it and a pattern may require it."""
    if not _is_pinnable(run) or run.planned.tag:
        return {}
    with run.project.open() as repository:
        tag = refs.lookup(repository, run.checkin, run.planned.checkout or None).tag
        return {"checkout": tag if tag and checkins.tip(repository, tag) == run.checkin else run.checkin}


def _newer_checkin(run: Run) -> str:
    if not (_is_pinnable(run) and run.checkin_branch) or run.planned.tag:
        return ""
    with run.project.open() as repository:
        tip = next(iter(checkins.leaves(repository, run.checkin_branch)), "")
    return "" if tip == run.checkin else tip


def start(actor: Actor, run: Run) -> None:
    _send(actor, run, Start(run=run.hash))


def stop(actor: Actor, run: Run, note: str = "") -> None:
    if len(note := note.strip()) > STOP_NOTE_CHARACTERS:
        raise OcxError(f"A stop's note may have {STOP_NOTE_CHARACTERS} characters. Shorten it, and post the rest.")
    _check_words(actor, run.topic, note)
    _send(actor, run, Stop(run=run.hash, note=note) if note else Stop(run=run.hash))


def open_to(actor: Actor, run: Run) -> set[str]:
    """The verbs that would work on this run now."""
    verbs: set[str] = {
        message.kind
        for message in (Start(run=run.hash), Stop(run=run.hash))
        if lifecycle.has_effect(run.facts, message) and not lifecycle.objection(run.facts, message, actor.sender)
    }
    if run.state == State.ENDED:
        try:
            _repeated(actor, run)
        except OcxError:
            return verbs
        verbs |= {"again", "again_on_newest"} if actor.can("o") and _newer_checkin(run) else {"again"}
    return verbs


def _repeated(actor: Actor, run: Run, **more: Any) -> Request:
    if run.job:
        raise OcxError("This is one job of a pipeline. Run that pipeline again, or its failed jobs.")
    if "change" in run.request:
        raise OcxError("It was a round of a change. Ask for another on that change's page.")
    if run.is_attempt and not audience.may_copy(actor.project, needs="j", to=run.topic.right):
        raise NotAllowed("Its prompt is a task's, which some readers of this thread may not read. Compare again.")
    fields = {name: value for name, value in run.request.items() if name not in (*planner.SERVER_ONLY, "retry")}
    if run.plan and (tag := run.planned.tag):  # a person can ask by a tag only by naming it as the checkout
        with actor.project.open() as repository:
            if checkins.tip(repository, tag) != fields.get("checkout"):
                raise OcxError(f"The tag {tag} has been moved or removed. Ask for a new run.")
        fields["checkout"] = tag
    return _checked(actor, fields | more)


def _checked(actor: Actor, fields: dict[str, Any]) -> Request:
    active = Pattern.active(actor.project, planner.pattern_named(fields))
    try:
        planner.check_depth(actor.run.depth + 1 if actor.run else 1)
        planner.plan(fields, actor.sender, active, Pattern.names(actor.project))
    except planner.Refusal as refusal:
        allowed = planner.may_ask(actor.sender, active)
        raise (OcxError if allowed else NotAllowed)(str(refusal)) from refusal
    request = Request.read(fields)
    if len(post_text.block(request.kind, request.fields()).encode()) > BLOCK_BYTES:
        raise OcxError(f"The request is larger than {BLOCK_BYTES >> 10} KiB. Shorten the prompt.")
    return request


def _check_words(actor: Actor, topic: Topic | None, text: str) -> None:
    """A prompt or a note is part of the message, so no link can stand in for it."""
    if text and not actor.may_write_openly(topic or Topic("", on_ticket=False)):
        raise NotAllowed(
            "Some readers of that thread may not read what this run has read, so it may put no text of its own into "
            "a request there. Leave the prompt or the note out."
        )


def _written(actor: Actor, post: artifacts.Artifact) -> Run:
    return find(actor, sync.write(actor.project, post))


def _send(actor: Actor, run: Run, message: Start | Stop) -> None:
    actor.check_topic(run.topic)
    if actor.run and run.cause != actor.run.id:
        raise NotAllowed("A run may stop only the runs that it asked for.")
    if objection := lifecycle.objection(run.facts, message, actor.sender):
        raise NotAllowed(objection)
    if not lifecycle.has_effect(run.facts, message) and not sync.was_written():
        raise OcxError(f"Run {run.hash[:10]} needs no {message.kind} any more. Nothing was changed.")
    sync.write(actor.project, run.topic.reply(run.hash, actor.login, post_text.post(message)))
