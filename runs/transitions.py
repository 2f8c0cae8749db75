"""Carry out what the protocol decides for a run. Callers hold a transaction, and send the outbox after it."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta

from django.utils import timezone

from core.accounts import audience
from core.mirror import outbox, transactions
from core.mirror.models import Project
from core.tools import restricted_text
from core.web.pages import public_url
from ocxlib.fossil.cards import name_of
from ocxlib.logs import about
from ocxlib.protocol import lifecycle, output, post_text
from ocxlib.protocol.apis import Tokens
from ocxlib.protocol.constants import NODE_PREFIX, SERVER, Kind, State
from ocxlib.protocol.message_finder import Message, find
from ocxlib.protocol.messages import Ended, Request, Started
from ocxlib.protocol.planner import Plan

from . import branches, commits, hot_queries, logs, triggers, usage, withheld_fields
from .models import Run

log = logging.getLogger(__name__)


def report(run: Run, message: Started | Ended, sender: str, words: str = "", files: Iterable[bytes] = ()) -> str:
    """Returns the post's hash. `words` follow the block."""
    skipped = run.request.keys() - Request.model_fields.keys() if isinstance(message, Started) else ()
    branch = branches.to_propose(run, message.result) if isinstance(message, Ended) and message.result else None
    review = public_url() + branches.change_path(run.project_id, branch.name) if branch else ""
    reply = run.topic.reply(run.hash, sender, post_text.post(message, review=review, skipped=skipped) + words)
    queued = outbox.add(run.project, reply, key=f"{message.kind}/{run.hash}", files=files)
    with about(run.hash):
        log.info("%s, says %s.", getattr(message, "outcome", message.kind).capitalize(), sender)
    return queued.hash


def report_start(run: Run, started: Started, sender: str, files: Iterable[bytes] = ()) -> str:
    shown, withheld = withheld_fields.from_started(run, started)
    return report(run, shown, sender, files=[*files, *withheld])


def words_of(run: Run, log: bytes, answer: str = "") -> tuple[str, list[bytes]]:
    """What a post shows of a run's answer, or else of its output, and the files that this links to."""
    shape = run.planned.answer if run.plan else None
    if shape and (shape.steps or shape.turn) and b"\n{" in b"\n" + log:
        log = b""  # a stream of JSON is for its page
    answer, tail = post_text.clean(answer), output.last_lines(log)
    if not (answer or tail.strip()):
        return "", []
    is_open = bool(run.person) or (
        not run.is_sealed and audience.may_copy(run.project, needs=run.post_needs, to=run.topic.right)
    )
    if not answer:
        link = post_text.link_to("the output", public_url() + run.get_absolute_url()) if not is_open else ""
        return link or post_text.end_of_output(tail), []
    if is_open and len(answer.encode()) <= output.TAIL_BYTES:
        return post_text.quoted_answer(answer), []
    url, file = restricted_text.store(run.project, run.hash, answer, sealed=run.is_sealed)
    return post_text.quoted_answer(answer, url) if is_open else post_text.link_to("the answer", url), [file]


def reporting(run: Run, kind: Kind) -> bool:
    """Whether this report is on its way to Fossil."""
    return outbox.holds(run.project, f"{kind}/{run.hash}")


def is_answered(run: Run) -> bool:
    return run.state == State.ENDED or reporting(run, Kind.ENDED)


def is_started(run: Run) -> bool:
    return run.state == State.RUNNING or reporting(run, Kind.STARTED)


def _has_unread_start(run: Run, node: str) -> bool:
    """A node launches once Fossil has `started`. Even if the reader failed at that post, it must not run again."""
    posts = run.topic.rows(run.project).filter(artifact__sender=NODE_PREFIX + node, text__contains=run.hash)
    found = map(find, posts.values_list("text", flat=True))
    return any(isinstance(each, Message) and each.fields.get("run") == run.hash for each in found)


def end(
    run: Run,
    message: Ended,
    sender: str = SERVER,
    log: bytes | None = None,
    files: Iterable[bytes] = (),
    answer: str = "",
) -> None:
    """The only function that writes a run's `ended`. `files` are packed already."""
    if not is_answered(run):
        if log is not None:
            message, times = logs.with_times(run, message, log)
            files = [run.pack(log), *times, *files]
            message = message.model_copy(update={"log": name_of(files[0])})
        made = commits.last_checkin(run) if run.author else None
        result = (message.result if run.person else None) or (made.artifact.hash if made else None)
        needs = "".join(sorted(run.tool_needs)) or None
        timed = {"seconds": round(_ran(run), 1)} if run.person or (run.is_pipeline and run.started) else {}
        message = message.model_copy(update={"result": result, "needs": needs} | timed)
        if run.tokens and not message.usage:  # it is lost, and this is what its node last said
            message = message.model_copy(update={"usage": run.usage})
        usage.record(run, Tokens.in_usage(message.usage))  # the cap must not wait for Fossil
        # A job's output is summed up by its pipeline.
        words, linked = ("", []) if run.job else words_of(run, log or b"", answer)
        said = post_text.clean(answer) or output.last_lines(log or b"")
        shown, withheld = withheld_fields.from_ended(run, message, by_node=sender != SERVER, words=said)
        report(run, shown, sender, words, [*files, *linked, *withheld])
        if not run.job:
            triggers.mark_checkin(run, message.outcome)
    hot_queries.delete_lease(run.key)
    hot_queries.schedule(run.key, None)


def _ran(run: Run) -> float:
    return max((timezone.now() - run.started_at).total_seconds(), 0) if run.started_at else 0


def advance(run: Run, abandoned: str = "") -> bool:
    """Whether the run is now offered. `abandoned` says why its node's lease is over."""
    lease = run.current_lease
    facts = run.facts
    if is_answered(run):
        facts = replace(facts, state=State.ENDED)
    elif lease and (is_started(run) or (abandoned and _has_unread_start(run, lease.node))):
        facts = replace(facts, state=State.RUNNING, node=lease.node)
    waited = (timezone.now() - run.asked_at).total_seconds() - 1  # a receipt's time is in whole seconds
    act = lifecycle.next_act(facts, waited=waited, claimed=bool(lease), abandoned=abandoned, ran=_ran(run))
    if isinstance(act, lifecycle.End):
        ended = Ended(run=run.hash, outcome=act.outcome, note=act.note, limit=act.limit)
        end(run, ended, log=logs.so_far(run) if facts.state == State.RUNNING else None)
        return False
    if lease and abandoned:
        lease.delete()
    unclaimed = facts.state == State.WAITING and (not lease or abandoned)
    due = run.asked_at + timedelta(seconds=facts.wait_seconds + 1) if unclaimed else None
    due = run.deadline if run.person and facts.state == State.RUNNING else due
    if isinstance(act, lifecycle.Offer):
        queue = name_of(repr((run.project_id, run.principal, run.planned.demands)).encode())[:32]
        return bool(hot_queries.offer(run.key, queue, due))
    hot_queries.schedule(run.key, due)
    return False


def advance_all(runs: Iterable[Run], abandoned: str = "") -> list[Plan]:
    """Returns the plans of those that are now offered, for which the caller wakes nodes."""
    return [run.planned for run in runs if advance(run, abandoned)]


def advance_due(project: Project, advance_pipeline: Callable[[Run], None]) -> list[Plan]:
    if not hot_queries.any_due(project, now := timezone.now()):
        return []
    with transactions.of(project):
        offered = advance_all(due := hot_queries.due(project, now))
        for run in due:
            if run.is_pipeline and not is_answered(run):
                advance_pipeline(run)
        return offered
