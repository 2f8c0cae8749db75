"""Tasks, comparisons and attempts, as the tools, the API and the exports give them."""

import csv
import io
from collections import defaultdict
from datetime import datetime
from typing import Self

from core.accounts.people import Actor
from core.web.pages import public_url
from ocxlib.tools.toolkit import Record, about

from . import attempts, verdicts
from .attempts import Attempt
from .models import Comparison, Task
from .verdicts import PENDING


class TaskRecord(Record):
    name: str
    version: str
    prompt: str
    check: str | None
    guard: bool = about("Whether its check may pass before any change.")
    protected: list[str] | None = about("Its globs, or null for the usual test files.")
    fault: str | None

    @classmethod
    def of(cls, task: Task) -> Self:
        settings = task.settings or {}
        return cls(
            name=task.name,
            version=task.version,
            prompt=task.prose,
            check=settings.get("check"),
            guard=settings.get("guard", False),
            protected=settings.get("protected"),
            fault=task.fault or None,
        )


class AttemptRecord(Record):
    comparison: str
    task: str
    pattern: str
    run: str
    by: str | None = about("The run user, or the person who took it.")
    outcome: str = about("Its state, until it has one.")
    check: str = about("passed, failed, unchanged, unjudged or pending.")
    check_run: str | None
    seconds: float | None
    cost: float | None = about("By the prices in the pattern's apis, or else as the program reports it.")
    input_tokens: float | None
    output_tokens: float | None
    files: int | None
    lines_added: int | None
    lines_removed: int | None
    result: str | None

    @classmethod
    def of(cls, attempt: Attempt, actor: Actor) -> Self:
        run = attempt.run
        size = attempt.size if run.shows_output_to(actor) else None
        files, added, removed = size or (None, None, None)
        actor.note_read(run.output_needs if size else run.topic.right)
        return cls(
            comparison=attempt.comparison.hash,
            task=attempt.comparison.task,
            pattern=run.pattern,
            run=run.hash,
            by=run.author or None,
            outcome=run.status,
            check=attempt.verdict,
            check_run=attempt.check.hash if attempt.check else None,
            seconds=attempt.seconds,
            cost=attempt.usage.get("cost"),
            input_tokens=attempt.usage.get("input_tokens"),
            output_tokens=attempt.usage.get("output_tokens"),
            files=files,
            lines_added=added,
            lines_removed=removed,
            result=attempt.result,
        )


class ExportedAttempt(AttemptRecord):
    """A row of an export stands alone, so it carries its own reason and what was measured."""

    why: str | None = None
    cached_tokens: int | None = None
    thinking_tokens: int | None = None
    tokens_measured: bool = False

    @classmethod
    def of(cls, attempt: Attempt, actor: Actor) -> Self:
        own = {name: attempt.usage.get(name) for name in ("cached_tokens", "thinking_tokens")}
        is_whole = "measured" in attempt.usage and "unmeasured" not in attempt.usage
        more = {"why": attempt.judgement.why or None, "tokens_measured": is_whole}
        return super().of(attempt, actor).model_copy(update=own | more)


class BaselineRecord(Record):
    run: str
    outcome: str = about("Its state, until it has one.")


def note_of(comparison: Comparison, theirs: list[Attempt]) -> str:
    """Why it was declined, or why its check judges none of its attempts."""
    if comparison.declined:
        return comparison.refusal
    baseline = theirs[0].baseline if theirs else None
    return verdicts.why_not_judged(baseline, guard=comparison.guards) if baseline else ""


def status_of(comparison: Comparison, theirs: list[Attempt]) -> str:
    if comparison.declined:
        return "declined"
    return "ended" if theirs and all(each.verdict != PENDING for each in theirs) else "running"


def with_attempts(comparisons: list[Comparison]) -> list[tuple[Comparison, list[Attempt]]]:
    by_hash = defaultdict(list)
    for attempt in attempts.of(comparisons):
        by_hash[attempt.comparison.hash].append(attempt)
    return [(each, by_hash[each.hash]) for each in comparisons]


class ComparisonRecord(Record):
    id: str
    task: str
    status: str = about("running, ended or declined.")
    note: str | None = about("Why it was declined, or why its check judges none of its attempts.")
    asker: str
    asked_at: datetime
    thread: str
    url: str
    baseline: BaselineRecord | None = about("The run of the check on the original check-in.")
    attempts: list[AttemptRecord]
    reasons: dict[str, str] = about("By an attempt's run: why its check did not decide its verdict.")
    measured: dict[str, dict[str, int]] = about(
        "By an attempt's run: the tokens that its node measured. Other attempts have what their programs reported."
    )

    @classmethod
    def of_all(cls, comparisons: list[Comparison], actor: Actor) -> list[Self]:
        return [
            cls(
                id=each.hash,
                task=each.task,
                status=status_of(each, theirs),
                note=note_of(each, theirs) or None,
                asker=each.asker,
                asked_at=each.asked_at,
                thread=each.thread,
                url=public_url() + each.get_absolute_url(),
                baseline=BaselineRecord(run=first.hash, outcome=first.status)
                if theirs and (first := theirs[0].baseline)
                else None,
                attempts=[AttemptRecord.of(attempt, actor) for attempt in theirs],
                reasons={attempt.run.hash: why for attempt in theirs if (why := attempt.judgement.why)},
                measured={attempt.run.hash: used.model_dump() for attempt in theirs if (used := attempt.run.tokens)},
            )
            for each, theirs in with_attempts(comparisons)
        ]


def as_csv(records: list[ExportedAttempt]) -> str:
    """A spreadsheet would run a cell that begins like a formula. The byte-order mark tells it the encoding."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value

    text = io.StringIO()
    csv.writer(text).writerows(
        [ExportedAttempt.model_fields, *([cell(value) for _, value in each] for each in records)]
    )
    return "\ufeff" + text.getvalue()
