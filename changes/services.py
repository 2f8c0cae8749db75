"""What a person or a run can do with a change. Each verb checks their rights, then writes a message in their name."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

from django.db import transaction

from core.accounts.people import Actor
from core.mirror import lookup, sync
from core.mirror.conversation import Topic
from core.mirror.models import Checkin, Ticket
from core.tools import thread_tools
from ocxlib.errors import NotAllowed, NotFound, OcxError
from ocxlib.fossil import artifacts, checkins
from ocxlib.protocol import change_messages as messages
from ocxlib.protocol import message_finder, post_text, strict_json
from ocxlib.protocol.change_messages import AboutChange
from ocxlib.protocol.constants import BLOCK_BYTES, SERVER, default_branch
from ocxlib.protocol.gate import CheckState
from ocxlib.protocol.schemas import Invalid
from runs import branches
from runs import services as run_services
from runs.models import Run

from . import checks, controller, merge_queue, posts, refusals, rounds, suggestions
from .models import CLOSED, OPEN, QUEUED, BranchRule, Change, Comment, Merge, Review
from .status import Status

Shape = TypeVar("Shape", bound=AboutChange)
_TO_RUN_AGAIN = (CheckState.FAILED, CheckState.BROKEN)


def branch_in(typed: str) -> str:
    """A branch's name, from that or from the address of its change or of its page in Fossil."""
    url = lookup.as_url(typed)
    named = unquote(url.path.partition("/changes/")[2]).strip("/") if url else ""
    return strict_json.storable(named or lookup.checkout(typed))


def find(actor: Actor, branch: str) -> Change:
    """The branch's latest change. A change's id finds it too, and so does that of the run that made the branch."""
    actor.require("o")
    visible, name, prefix = Change.objects.visible_to(actor), branch_in(branch), lookup.hash_in(branch)
    if not (found := visible.latest_of(actor.project, name)):
        sync.catch_up(actor.project)  # it may have been proposed a moment ago
        found = visible.latest_of(actor.project, name)
    if not found and len(prefix) >= 10:
        found = visible.filter(lookup.beginning("key", Run.key_of(actor.project.name, prefix))).first()
        found = found or visible.latest_of(actor.project, default_branch(prefix))
    if not found:
        raise NotFound(f'The branch "{name[:200]}" has no change that you may see. Check its name, or propose it.')
    actor.note_read(found.topic.right)
    if actor.hidden_runs:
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
    hidden = actor.run.hidden.checkins if actor.run else frozenset()
    with project.open() as repository:
        main = checkins.main_branch(repository)
        for name, tip in checkins.unmerged_leaves(repository, checkins.tip(repository, main)):
            if name in (main, *found) or states.get(name) in (OPEN, CLOSED) or tip in hidden:
                continue
            rows = Checkin.objects.filter(artifact__project=project, artifact__hash=tip)
            row = rows.select_related("artifact__receipt").first()
            if row and not checkins.contains(repository, checkins.merge_target(repository, tip)[1], tip):
                found[name] = Unproposed(name, tip, row.artifact.sender, row.artifact.receipt.at, row.comment)
            if len(found) == most:
                break
    return list(found.values())


def _read(shape: type[Shape], **fields: Any) -> Shape:
    try:
        message = shape.read(strict_json.cleaned(fields))
    except Invalid as error:
        raise OcxError(f"The {shape.kind} is not valid: {error}. Correct it, and send it again.") from error
    if len(post_text.block(shape.kind, message.fields()).encode()) > BLOCK_BYTES:
        raise OcxError(f"The {shape.kind} is larger than {BLOCK_BYTES >> 10} KiB. Shorten it, or send it in parts.")
    return message


def _typed(text: str) -> str:
    return message_finder.normalized(text).strip("\n").rstrip()


def _check_may_write(actor: Actor, topic: Topic) -> None:
    thread_tools.check_may_post(actor, topic, "c" if topic.on_ticket else "4")
    if not actor.may_write_openly(topic):
        raise NotAllowed(
            "Some readers of that thread may not read what this run has read, so it may write nothing into a change "
            "there. Say it with post, which stores it behind a link."
        )


def _check_readable(text: str, message: AboutChange) -> None:
    found = message_finder.find(text)
    if not isinstance(found, message_finder.Message) or found.fields != message.fields():
        raise OcxError(f"The {message.kind} has too many lines or levels of quotation to be read back. Shorten it.")


def _send(actor: Actor, change: Change, message: AboutChange, to: str = "") -> str:
    project = actor.project
    if not sync.was_written():
        sync.catch_up(project)
        if Change.objects.latest_of(project, change.branch) != change:
            raise OcxError(f"The branch {change.branch} has a newer change than this one. Use that.")
        change.refresh_from_db()
        refusals.check_sender(message, actor.sender, change)
        if not isinstance(message, messages.Merge):  # a developer merges, whatever they may post
            _check_may_write(actor, change.topic)
        refusals.check_state(message, change)
        with project.open() as repository:
            refusals.check_repository(repository, message, change, actor.sender)
        _check_readable(posts.text(change, message), message)
    name = sync.write(project, posts.reply(change, message, actor.login, to))
    controller.advance(project)
    change.refresh_from_db()
    return name


def _written(rows: Any, actor: Actor, name: str) -> Any:
    if not (row := rows.filter(pk=Run.key_of(actor.project.name, name)).first()):
        raise OcxError("The branch or its change moved at the same moment, so this did not count. Send it again.")
    return row


def _ticket(actor: Actor, typed: str) -> str | None:
    if not typed.strip():
        return None
    actor.require("r")
    return lookup.by_prefix(Ticket.objects.filter(project=actor.project), "uuid", typed, "ticket").uuid


def propose(
    actor: Actor, branch: str, title: str = "", text: str = "", target: str = "", thread: str = "", ticket: str = ""
) -> Change:
    """On a thread or a ticket, or else on a new thread. A run proposes its own branch, on its own thread."""
    actor.require("o")
    project, thread = actor.project, thread.strip() or (actor.run.id if actor.run else "")
    given = {
        "title": title,
        "text": _typed(text),
        "target": branch_in(target) or None,
        "ticket": _ticket(actor, ticket),
    }
    message = _read(messages.Propose, branch=branch_in(branch), **given)
    refusals.check_sender(message, actor.sender)
    topic, parent = lookup.topic(project, thread, actor.capabilities) if thread else (Topic("", on_ticket=False), "")
    _check_may_write(actor, topic)
    if actor.run and (actor.run.is_attempt or run_services.find(actor, actor.run.id).branch != message.branch):
        raise NotAllowed("A run may propose only the branch that it pushes to, and not as an attempt in a comparison.")
    return _propose(actor, message, actor.login, topic, parent)


def _propose(actor: Actor, message: messages.Propose, sender: str, topic: Topic, parent: str) -> Change:
    project = actor.project
    if not sync.was_written():
        sync.catch_up(project)
        refusals.check_state(message, Change.objects.latest_of(project, message.branch))
        with project.open() as repository:
            found = refusals.proposed(repository, message)
        message = messages.Propose.read(message.fields() | {"target": found.target, "checkin": found.tip})
    _check_readable(text := posts.text(Change(project=project, branch=message.branch), message), message)
    heading = (message.title or f"Change on {message.branch}")[: messages.TITLE_CHARACTERS]
    post = (
        topic.reply(parent, sender, text)
        if topic.id
        else artifacts.ForumPost(date=artifacts.next_date(), user=sender, title=heading, text=text)
    )
    change: Change = _written(Change.objects, actor, sync.write(project, post))
    controller.advance(project)
    return change


def review(
    actor: Actor, change: Change, checkin: str, verdict: str, text: str = "", comments: Iterable[Mapping[str, Any]] = ()
) -> Review:
    listed = [
        {
            name: message_finder.normalized(value)
            if name in ("text", "suggestion") and isinstance(value, str)
            else value
            for name, value in each.items()
        }
        for each in comments
    ]
    fields = {"checkin": lookup.hash_in(checkin) or checkin, "verdict": verdict, "text": _typed(text)}
    message = _read(messages.Review, branch=change.branch, **fields, comments=listed or None)
    sync.catch_up(actor.project)
    whole = {"checkin": refusals.checkin(actor.project, message.checkin)}
    if any(each.side == "old" for each in message.comments):
        whole["base"] = Status(change).base or ""
    made: Review = _written(
        Review.objects, actor, _send(actor, change, _read(messages.Review, **message.fields() | whole))
    )
    return made


def reply(actor: Actor, change: Change, comment_key: str, text: str, resolve: bool = False) -> None:
    comment = _comment(change, comment_key)
    message = _read(
        messages.Reply, branch=change.branch, comment=comment.key, text=_typed(text), resolve=resolve or None
    )
    _send(actor, change, message, to=_under(change, comment.review))


def resolve(actor: Actor, change: Change, comment_key: str, resolved: bool = True, checkin: str | None = None) -> None:
    comment = _comment(change, comment_key)
    message = _read(messages.Resolve, branch=change.branch, comment=comment.key, resolved=resolved, checkin=checkin)
    _send(actor, change, message, to=_under(change, comment.review))


def _comment(change: Change, key: str) -> Comment:
    sync.catch_up(change.project)
    return refusals.comment(change, key)


def _under(change: Change, review: Review) -> str:
    """A review may have been posted on another thread."""
    return review.hash if change.topic.rows(change.project).filter(artifact__hash=review.hash).exists() else ""


def apply_suggestion(actor: Actor, change: Change, comment_key: str) -> str:
    actor.require_developer("apply a suggestion")
    _check_may_write(actor, change.topic)
    made = suggestions.apply(actor, change, _comment(change, comment_key))
    resolve(actor, change, comment_key, checkin=made)
    return made


def close(actor: Actor, change: Change, note: str = "") -> None:
    _send(actor, change, _read(messages.Close, branch=change.branch, note=_typed(note) or None))


def reopen(actor: Actor, change: Change) -> None:
    _send(actor, change, messages.Reopen(branch=change.branch))


def _open_status(change: Change) -> Status:
    change.refresh_from_db()
    if change.state != OPEN:
        raise OcxError(f"The change on {change.branch} is {change.state}. Nothing was done.")
    return Status(change)


def _to_run_again(status: Status) -> list[str]:
    again = (each for each in status.checks if each.state in _TO_RUN_AGAIN and each.run)
    return [each.name for each in again if each.required or checks.is_safe_to_repeat(each)]


def _to_start(status: Status) -> list[Run]:
    counting = (each for each in status.checks + status.merge_checks if each.required)
    return [each.run for each in counting if each.run and each.state == CheckState.NEEDS_GO]


def run_checks(actor: Actor, change: Change, checkin: str = "") -> None:
    """Asks again for the checks that did not pass, and gives the go to those that wait for it.

    `checkin` is the tip as the person saw it, so that their go is for no other code.
    """
    actor.require_developer("run a change's checks")
    with controller.turn(actor.project):
        status = _open_status(change)
        if not status.tip.startswith(lookup.hash_in(checkin)):
            raise OcxError(f"The branch {change.branch} has moved. Read what is new, and then run its checks.")
        if not ((again := _to_run_again(status)) or _to_start(status)):
            raise OcxError("No check has failed or waits for a go. Nothing was done.")
        with transaction.atomic():
            checks.ask(change, again, status.tip, is_agents=status.is_agents)
    asked = Run.objects.filter(cause=change.hash, project__name=change.project_id, held=True)
    for run in {*_to_start(status), *asked.filter(request__checkout=status.tip, stop="")}:
        run_services.start(actor, run)


def ask_agent(actor: Actor, change: Change, purpose: Literal["checks", "conflicts"]) -> Run:
    with controller.turn(actor.project):
        status = _open_status(change)
        if not status.agent:
            raise OcxError(f"No agent made {change.branch}. Change it in a checkout.")
        if not rounds.may_ask(status, actor.sender):
            raise NotAllowed(
                f"{actor.login} may not ask for {status.agent.pattern}, or it cannot continue this branch."
            )
        if status.working or posts.is_on_its_way(change):
            raise OcxError("The agent is working on the branch already. Wait until it has ended.")
        if not (status.conflicts if purpose == "conflicts" else status.failed):
            raise OcxError(f"The change has no {'conflict' if purpose == 'conflicts' else 'failed check'} now.")
        name = rounds.ask(status, purpose, actor.login)
    return run_services.find(actor, name)


def merge(
    actor: Actor, branch: str, checkin: str, onto: str = "", override: Collection[str] = (), close_ticket: str = ""
) -> Merge:
    """Raises if it is held at once. It is no tool: only the dashboard and the server's terminal call it.

    `checkin` and `onto` are the tips of the two branches as the person saw them, whole or as prefixes.
    """
    actor.require_developer("merge")
    project, name = actor.project, branch_in(branch)
    if not lookup.hash_in(checkin):
        raise OcxError("A merge names the check-in that you reviewed. Give four or more digits of its hash.")
    given = {"onto": onto.strip() or None, "override": list(override) or None, "ticket": _ticket(actor, close_ticket)}
    message = _read(messages.Merge, branch=name, checkin=lookup.hash_in(checkin), **given)
    sync.catch_up(project)
    change = Change.objects.latest_of(project, name)
    if change and change.state == CLOSED:
        refusals.check_state(message, change)
    if not change or change.state != OPEN:
        with project.open() as repository:
            found = branches.named(repository, name)
        change = Change(project=project, key="", branch=name, target=found.target, tip=found.tip)
    status = Status(change)
    wanted = Merge(
        checkin=message.checkin, onto=message.onto or "", override=message.override, ticket=message.ticket or ""
    )
    merge_queue.check(actor, status, wanted)
    if queued := change.merges.filter(state=QUEUED).first():
        return queued
    if not change.hash:
        author = status.checkins[-1].artifact.sender if status.checkins else ""
        proposal = _read(messages.Propose, branch=name, text="", author=author or None)
        change = _propose(actor, proposal, SERVER, Topic("", on_ticket=False), "")
    message = _read(messages.Merge, **message.fields() | {"checkin": status.tip})
    made: Merge = _written(Merge.objects, actor, _send(actor, change, message))
    if made.note:
        raise OcxError(made.note)
    return made


def open_to(actor: Actor, status: Status) -> set[str]:
    """The verbs that would work on this change now."""
    change, develops = status.change, actor.sender.role.develops
    try:
        _check_may_write(actor, change.topic)
        posts_there = True
    except NotAllowed:
        posts_there = False
    verbs = {"reply": posts_there, "reopen": change.state == CLOSED and develops and posts_there}
    if change.state == OPEN:
        asks = not status.working and rounds.may_ask(status, actor.sender)
        merges = develops and not status.queue_place
        verbs |= {
            "review": posts_there,
            "close": develops and posts_there,
            "merge": merges and not status.holds,
            "override": merges and bool(status.overridable),
            "apply": develops
            and posts_there
            and not status.working
            and not BranchRule.of(actor.project, change.branch),
            "run_checks": develops and bool(_to_run_again(status) or _to_start(status)),
            "fix_checks": asks and bool(status.failed),
            "fix_conflicts": asks and bool(status.conflicts),
        }
    return {verb for verb, works in verbs.items() if works}
