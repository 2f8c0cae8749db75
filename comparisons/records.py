"""Tasks, comparisons and attempts, as the tools, the API and the exports give them."""

import csv
import io
from collections import defaultdict
from datetime import datetime
from typing import Self

from ocxweb.accounts.people import Actor
from ocxweb.tools.parts import Record, about
from ocxweb.web.pages import public_url

from . import attempts
from .attempts import PENDING, Attempt
from .models import Comparison, Task


class TaskRecord(Record):
    name: str
    version: str
    prompt: str
    check: str | None
    fault: str | None

    @classmethod
    def of(cls, task: Task) -> Self:
        check = (task.settings or {}).get("check")
        return cls(name=task.name, version=task.version, prompt=task.prose, check=check, fault=task.fault or None)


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
    cost: float | None
    input_tokens: float | None
    output_tokens: float | None
    files: int | None
    lines_added: int | None
    lines_removed: int | None
    result: str | None

    @classmethod
    def of(cls, attempt: Attempt, actor: Actor) -> Self:
        run = attempt.run
        files, added, removed = (run.shows_output_to(actor) and attempt.size) or (None, None, None)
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
    note: str | None = about("Why it was declined.")
    asker: str
    asked_at: datetime
    thread: str
    url: str
    attempts: list[AttemptRecord]

    @classmethod
    def of_all(cls, comparisons: list[Comparison], actor: Actor) -> list[Self]:
        return [
            cls(
                id=each.hash,
                task=each.task,
                status=status_of(each, theirs),
                note=each.refusal if each.declined else None,
                asker=each.asker,
                asked_at=each.asked_at,
                thread=each.thread,
                url=public_url() + each.get_absolute_url(),
                attempts=[AttemptRecord.of(attempt, actor) for attempt in theirs],
            )
            for each, theirs in with_attempts(comparisons)
        ]


def as_csv(records: list[AttemptRecord]) -> str:
    """A spreadsheet would run a cell that begins like a formula. The byte-order mark tells it the encoding."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value

    text = io.StringIO()
    csv.writer(text).writerows([AttemptRecord.model_fields, *([cell(value) for _, value in each] for each in records)])
    return "\ufeff" + text.getvalue()
