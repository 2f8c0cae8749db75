"""Keep changes in step with the messages in Fossil. Live and in a rebuild, this is the only way they change."""

import json
from collections.abc import Iterable
from textwrap import shorten
from typing import Any

from django.db.models import Q, QuerySet

from core.accounts import audience
from core.mirror import authority, outbox
from core.mirror.conversation import Topic
from core.mirror.models import Artifact, Checkin, Project, Tag
from core.mirror.reader import Arrival, add_finding
from ocxlib.errors import Busy, NotAllowed, OcxError
from ocxlib.fossil import artifacts, checkins, git_ids
from ocxlib.fossil.cards import name_of
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import change_messages as messages
from ocxlib.protocol import message_finder, pages, post_text
from ocxlib.protocol.change_messages import ABOUT_CHANGE, TITLE_CHARACTERS, AboutChange
from ocxlib.protocol.constants import SERVER, Kind, Outcome, Role, default_branch
from ocxlib.protocol.message_finder import Message
from ocxlib.protocol.schemas import Invalid
from runs import branches, hot_queries
from runs.models import Run

from . import posts, refusals, targets
from .models import CLOSED, HELD, MERGED, OPEN, QUEUED, Change, Comment, Mention, Merge, Reply, Review

JUDGED_TAG = "ocx-change"
"""What the repository showed when a message was read, which a rebuild cannot see again."""
_REFUSED = "refused"


def arrived(arrival: Arrival) -> None:
    found, artifact = arrival.found, arrival.artifact
    if not isinstance(found, Message) or arrival.is_history:
        return
    if found.kind == Kind.ENDED and artifact.own and arrival.project.ready:
        _run_ended(arrival, str(found.fields.get("run")))
    if found.kind not in ABOUT_CHANGE or arrival.forgery():
        return
    try:
        if found.fault:
            raise Invalid(found.fault)
        _take(arrival, ABOUT_CHANGE[found.kind].read(found.fields))
    except Busy:
        raise
    except (Invalid, OcxError) as error:
        why = f"The {found.kind} is not valid: {error}." if isinstance(error, Invalid) else str(error)
        if artifact.role == Role.STRANGER or found.kind in (Kind.MERGED, Kind.HELD, Kind.RETARGET):
            add_finding(artifact, "ignored", f"This `{found.kind}` was ignored. Its sender may not send one.")
        elif not arrival.sender.is_server and not authority.judged_before(arrival.project, artifact):
            text = post_text.refusal(artifact.hash, why)
            outbox.add(arrival.project, arrival.topic.reply(artifact.hash, SERVER, text))


def _take(arrival: Arrival, message: AboutChange) -> None:
    project = arrival.project
    if isinstance(message, messages.Merged | messages.Held):
        refusals.check_sender(message, arrival.sender)
        _answered(arrival, message)
        return
    if isinstance(message, messages.Propose | messages.Review) and message.text is None:
        row = arrival.artifact.post if arrival.artifact.kind == "post" else arrival.artifact.ticketchange
        message = message.model_copy(update={"text": message_finder.prose(row.text)})
    change = Change.objects.latest_of(project, message.branch)
    refusals.check_sender(message, arrival.sender, change)
    refusals.check_state(message, change)
    seen = _judged(arrival, message, change)
    if isinstance(message, messages.Propose):
        _open(arrival, message.model_copy(update=seen))
    elif change:
        _apply(arrival, message, change, seen.get("base", ""))
        change.due = True
        change.save()


def _judged(arrival: Arrival, message: AboutChange, change: Change | None) -> dict[str, Any]:
    """Raises if the repository refuses it. Returns what a `propose` or a `review` left to the repository."""
    project, artifact = arrival.project, arrival.artifact
    if (noted := authority.noted(project, artifact, JUDGED_TAG)) is not None:
        if noted == _REFUSED:
            raise OcxError("It was refused when it arrived.")
        return dict(json.loads(noted or "{}"))
    seen = {}
    try:
        with project.open() as repository:
            if isinstance(message, messages.Propose):
                branch = refusals.proposed(project, repository, message)
                seen = {"target": branch.target, "checkin": branch.tip}
                authority.note(project, artifact, JUDGED_TAG, json.dumps(seen))
                return seen
            if change:
                refusals.check_repository(repository, message, change, arrival.sender, artifact.position)
                _check_audience(project, arrival.topic, change)
            if change and isinstance(message, messages.Review) and message.verdict == "approve" and not artifact.own:
                seen = {"base": _base_at(artifact, repository, change, message.checkin)}
    except Busy:
        raise
    except OcxError:
        authority.note(project, artifact, JUDGED_TAG, _REFUSED)
        raise
    if not artifact.own:  # or a rebuild before OCX's next write would judge it again, by a later repository
        authority.note(project, artifact, JUDGED_TAG, json.dumps(seen) if seen else "")
    return seen


def _base_at(approval: Artifact, repository: Repository, change: Change, typed: str) -> str:
    """Where the branch left its target. A check-in may have been taken off that before the approval is read."""
    target = checkins.tip(repository, targets.renamed_to(repository, change) or change.target)
    reviewed = refusals.checkin(change.project, typed, approval.position)
    moved = (
        each
        for each in checkins.ancestry_beyond(repository, reviewed, target, -1)
        if checkins.branched_at(repository, each) > approval.receipt.number
        and checkins.branch_of(repository, each) != change.branch
    )
    return next(moved, "") or checkins.common_ancestor(repository, target, reviewed) or ""


def _check_audience(project: Project, topic: Topic, change: Change) -> None:
    if topic.right != change.topic.right and not audience.may_copy(project, needs=topic.right, to=change.topic.right):
        raise NotAllowed("Some readers of that change may not read this thread. Post it where the change was proposed.")


def _named(arrival: Arrival) -> dict[str, Any]:
    project, artifact = arrival.project, arrival.artifact
    key = Run.key_of(project.name, artifact.hash)
    return {"project": project, "key": key, "hash": artifact.hash, "position": artifact.position}


def _open(arrival: Arrival, message: messages.Propose) -> None:
    topic = arrival.topic
    change = Change.objects.create(
        **_named(arrival),
        thread=topic.id,
        on_ticket=topic.on_ticket,
        branch=message.branch,
        target=message.target or "",
        title=message.title or message.branch,
        text=message.text or "",
        author=message.author or arrival.sender.login,
        run=message.result_of or "",
        ticket=message.ticket or (topic.id if topic.on_ticket else ""),
        opened_at=arrival.artifact.heard_at,
        tip=message.checkin or "",
    )
    _note_mentions(change, arrival.artifact, [change.text])


def _apply(arrival: Arrival, message: AboutChange, change: Change, base: str) -> None:
    project, artifact, login = arrival.project, arrival.artifact, arrival.sender.login
    said = _named(arrival) | {"sender": login, "role": artifact.role, "at": artifact.heard_at}
    match message:
        case messages.Review():
            _add_review(change, message, said | {"base": base})
            _note_mentions(change, artifact, [message.text or "", *(each.text for each in message.comments)])
        case messages.Reply():
            comment = refusals.comment(change, message.comment)
            Reply.objects.create(**said, comment=comment, text=message.text)
            comment.resolved_by = login if message.resolve else comment.resolved_by
            comment.save()
            _note_mentions(change, artifact, [message.text])
        case messages.Resolve():
            comment = refusals.comment(change, message.comment)
            comment.resolved_by = login if message.resolved else ""
            comment.save()
        case messages.Close():
            _end(change, CLOSED, login, artifact)
            _close_our_branch(arrival, change, "+")
        case messages.Reopen():
            change.state, change.ended_by, change.ended_at = OPEN, "", None
            _close_our_branch(arrival, change, "-")
        case messages.Retarget():
            change.target = message.target
            _hold(change.merges.all(), f"The main branch is now {message.target}. Merge it again.")
        case messages.Merge():
            named = refusals.checkin(project, message.checkin, artifact.position)
            asked = {"asker": login, "asked_at": artifact.heard_at, "checkin": named, "override": message.override}
            asked |= {"onto": message.onto or "", "ticket": message.ticket or ""}
            Merge.objects.create(**_named(arrival), **asked, change=change)


def _add_review(change: Change, message: messages.Review, said: dict[str, Any]) -> None:
    named = refusals.checkin(change.project, message.checkin, said["position"])
    review = Review.objects.create(
        **said, change=change, checkin=named, verdict=message.verdict, text=message.text or ""
    )
    Comment.objects.bulk_create(
        Comment(
            **each.model_dump(exclude={"text", "suggestion"}),
            text=each.words,
            project=change.project,
            place=f"{review.key}-{number}",
            key=messages.comment_id(review.hash, number),
            change=change,
            review=review,
            number=number,
            checkin=named if each.side == "new" else message.base or "",
            suggestion=each.replacement,
        )
        for number, each in enumerate(message.comments, 1)
    )


def _note_mentions(change: Change, artifact: Artifact, texts: Iterable[str]) -> None:
    said = {"hash": artifact.hash, "position": artifact.position, "sender": artifact.sender}
    logins = sorted(messages.mentioned(*texts))
    Mention.objects.bulk_create(Mention(**said, project=change.project, change=change, login=each) for each in logins)


def mentioned(project: Project, artifact: Artifact, topic: Topic, mention: message_finder.Mention) -> None:
    """A plain post on an open change's thread begins with @NAME."""
    change = Change.objects.filter(project=project, thread=topic.id, state=OPEN).order_by("-position").first()
    if change and artifact.role != Role.STRANGER:
        _note_mentions(change, artifact, [f"@{mention.name}", mention.text])


def _end(change: Change, state: str, by: str, artifact: Artifact) -> None:
    change.state, change.ended_by, change.ended_at = state, by, artifact.heard_at
    _hold(change.merges.all(), f"The change was {state} meanwhile.")


def _hold(merges: QuerySet[Merge], note: str) -> None:
    merges.filter(state=QUEUED).update(state=HELD, note=note, result="")


def _close_our_branch(arrival: Arrival, change: Change, sign: str) -> None:
    """So that a mention starts the agent afresh. A person's branch is theirs to close."""
    project = arrival.project
    if branches.is_ours(change.branch) and not authority.judged_before(project, arrival.artifact):
        with project.open() as repository:
            names = (
                checkins.leaves(repository, change.branch) if sign == "+" else [checkins.tip(repository, change.branch)]
            )
        if tags := tuple(artifacts.Tag(sign, "closed", name) for name in names if name):
            control = artifacts.Control(date=artifacts.next_date(), user=SERVER, tags=tags)
            outbox.add(project, control, key=posts.key(change))


def _answered(arrival: Arrival, message: messages.Merged | messages.Held) -> None:
    project = arrival.project
    asked = Merge.objects.filter(pk=Run.key_of(project.name, message.request or ""))
    if isinstance(message, messages.Held):
        _hold(asked, message.note)
        Change.objects.filter(merges__in=asked).update(due=True)
    elif change := Change.objects.filter(pk=Run.key_of(project.name, message.change)).first():
        asked.update(state=MERGED, note="", result=message.result)
        _end(change, MERGED, message.by, arrival.artifact)
        change.tip, change.result = message.checkin, message.result
        change.save()
    if isinstance(message, messages.Merged) and message.changes_move_to:  # even if its `propose` was shunned
        _move_changes(project, message.branch, message.changes_move_to)


def _move_changes(project: Project, merged: str, target: str) -> None:
    """A merge that waits is held, since no one has asked for one into the new target."""
    stacked = Change.objects.filter(project=project, state=OPEN, target=merged).exclude(branch=target)
    note = f"{merged} was merged meanwhile, so this change is now for {target}. Merge it again."
    _hold(Merge.objects.filter(change__in=stacked), note)
    stacked.update(target=target, due=True)


def _run_ended(arrival: Arrival, name: str) -> None:
    project, key = arrival.project, Run.key_of(arrival.project.name, name)
    run = arrival.batch.remember((Run, key), lambda: hot_queries.run(key))
    if not run or run.ended_hash != arrival.artifact.hash:
        return
    if run.ended.get("result"):
        _propose_result(run)
    # Only a round can be due, and neither a job nor a person's own run that succeeded calls for one.
    if not run.job and (run.author or run.sender.is_server or run.outcome != Outcome.SUCCEEDED):
        ran_on = Checkin.objects.filter(artifact__project=project, artifact__hash=(run.started or {}).get("checkin"))
        near = Q(branch__in=ran_on.values("branch")) | Q(thread=run.thread)
        if run.plan and run.planned.has_credential:  # its branch may have been proposed elsewhere while it worked
            near |= Q(branch=run.planned.limits.branch or default_branch(run.hash))
        Change.objects.filter(near, project=project, state=OPEN).update(due=True)


def _propose_result(run: Run) -> None:
    project = run.project
    if not (branch := branches.to_propose(run, run.ended["result"])):
        return
    with project.open() as repository:
        branch = targets.branch_for(project, repository, branch.name)
    latest, key = Change.objects.latest_of(project, branch.name), f"propose/{name_of(branch.name.encode())}"
    if (latest and latest.state == OPEN) or outbox.holds(project, key):
        return
    # Its thread's readers have read both already.
    words = run.topic.title(project) if run.on_ticket or not run.prompt else run.prompt
    title = shorten(words.strip().partition("\n")[0][:1000], TITLE_CHARACTERS, placeholder="\u2026")
    fields = {"branch": branch.name, "title": title.strip("\u2026") and title, "text": "", "target": branch.target}
    message = messages.Propose.read(fields | {"checkin": branch.tip, "author": run.author, "result_of": run.hash})
    text = posts.text(Change(project=project, branch=branch.name), message)
    outbox.add(project, run.topic.reply(run.hash, SERVER, text), key=key)


def retagged(project: Project, names: list[str]) -> None:
    """A new check-in counts as retagged. Which branch one has left is known only if an update from git marks it."""
    changes = Change.objects.filter(project=project, state=OPEN, due=False)
    if not changes.exists():
        return
    rows = Checkin.objects.filter(artifact__project=project, artifact__hash__in=names).values_list("branch", "tags")
    on = {name for branch, tags in rows for name in (branch, *tags)}  # a branch from git may be a tag here
    marks = Tag.objects.filter(project=project, target__in=names, name__startswith=git_ids.FORMER_TIP)
    on |= {name.removeprefix(git_ids.FORMER_TIP) for name in marks.values_list("name", flat=True)}
    changes.filter(Q(branch__in=on) | Q(target__in=on) | Q(tip__in=names)).update(due=True)


def page_changed(project: Project, key: str) -> None:
    if project.ready and key.startswith((pages.Branch.prefix, pages.Pattern.prefix)):
        Change.objects.filter(project=project, state=OPEN).update(due=True)


def shunned(project: Project, artifact: Artifact) -> None:
    for model in (Change, Review, Reply, Merge):
        model.objects.filter(pk=Run.key_of(project.name, artifact.hash)).delete()
    Mention.objects.filter(project=project, hash=artifact.hash).delete()
