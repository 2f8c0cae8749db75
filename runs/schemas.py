"""A run, as the tools and the REST API give it."""

from datetime import datetime
from typing import Self

from core.accounts.people import Actor
from core.web.pages import public_url
from ocxlib.protocol.constants import Outcome, State
from ocxlib.tools.toolkit import Record, about

from .models import Run


class RunRecord(Record):
    branch: str | None = about("Its check-in's. Null for a run, and without the capability o.")
    message: str | None = about("How the check-in's comment begins, under the same condition.")
    id: str
    project: str
    pattern: str | None = about("Null for an admin's own command.")
    job: str | None = about("Its name, if it is a job of a pipeline.")
    pipeline: str | None = about("That pipeline's run.")
    state: State
    outcome: Outcome | None
    note: str | None = about("Why it ended as it did, or what it waits for.")
    exit: int | None
    seconds: float | None
    asker: str
    asked_at: datetime
    node: str | None
    person: str | None = about("Who took it, if its pattern is for a person.")
    checkin: str | None
    result: str | None = about("The check-in that it made.")
    thread: str = about("Its thread's or its ticket's id.")
    url: str

    @classmethod
    def of(cls, run: Run, reader: Actor | None = None) -> Self:
        """Without a reader, its note is the one that was posted, and it has no branch."""
        ended, source = run.ended or {}, run.source_for(reader) if reader else None
        note = run.note_for(reader) if reader else ended.get("note")
        return cls(
            branch=source.branch if source else None,
            message=source.message if source else None,
            id=run.hash,
            project=run.project_id,
            pattern=run.pattern or None,
            job=run.job or None,
            pipeline=run.cause if run.job else None,
            state=State(run.state),
            outcome=Outcome(run.outcome) if run.outcome else None,
            note=note or ("It is manual. A developer starts it with the tool run." if run.held else None),
            exit=ended.get("exit"),
            seconds=ended.get("seconds"),
            asker=run.asker,
            asked_at=run.asked_at,
            node=run.node or None,
            person=run.person or None,
            checkin=(run.started or {}).get("checkin"),
            result=ended.get("result"),
            thread=run.thread,
            url=public_url() + run.get_absolute_url(),
        )
