"""A change, as the tools give it."""

from datetime import datetime
from typing import Self

from core.web.pages import public_url
from ocxlib.protocol.gate import CheckState
from ocxlib.tools.toolkit import Record, about

from .checks import Check
from .comments import Placed
from .models import Change
from .status import Status


class ChangeSummary(Record):
    id: str
    branch: str
    target: str
    title: str
    author: str
    state: str = about("open, merged or closed.")
    url: str

    @classmethod
    def of(cls, change: Change) -> Self:
        named = {name: getattr(change, name) for name in ("branch", "target", "title", "author", "state")}
        return cls(id=change.hash, url=public_url() + change.get_absolute_url(), **named)


class CheckRecord(Record):
    name: str
    required: bool
    state: CheckState
    run: str | None

    @classmethod
    def of(cls, check: Check) -> Self:
        return cls(name=check.name, required=check.required, state=check.state, run=check.run and check.run.hash)


class Remark(Record):
    sender: str
    at: datetime
    text: str


class ReviewRecord(Remark):
    checkin: str
    verdict: str


class CommentRecord(Record):
    id: str
    sender: str
    file: str
    line: int | None = about("Where it is now. Null if it is outdated.")
    side: str
    code: str
    text: str
    suggestion: str | None
    outdated: bool
    resolved: bool
    replies: list[Remark]

    @classmethod
    def of(cls, placed: Placed) -> Self:
        comment = placed.comment
        return cls(
            id=comment.key,
            sender=comment.review.sender,
            file=placed.file,
            line=placed.line,
            side=comment.side,
            code=placed.code[:1000],
            text=comment.text,
            suggestion=comment.suggestion,
            outdated=placed.line is None,
            resolved=bool(comment.resolved_by),
            replies=[Remark.model_validate(each) for each in comment.replies.all()],
        )


class ChangeRecord(ChangeSummary):
    description: str
    thread: str
    checkin: str = about("The branch's tip, which a review names.")
    base: str | None
    checks: list[CheckRecord]
    edited_pipelines: list[str] = about("The files of its own checks that the branch changes.")
    conflicts: list[str]
    working: str | None = about("Its agent's run, while that is under way.")
    approvers: list[str]
    holds: list[str] = about("Why it cannot be merged now.")
    target_went_into: str | None = about("Where its target has been merged. A merge of this would not reach that.")
    other_leaves: list[str] = about("If its target has forked, the leaves that a merge of this would leave out.")
    merge: str | None = about("How the last request to merge stands.")
    queued_before: list[str] = about("The branches that are ahead of it in the merge queue.")
    result: str | None = about("The check-in that merged it.")

    @classmethod
    def of_status(cls, status: Status) -> Self:
        change, merge = status.change, status.merge
        return cls(
            **ChangeSummary.of(change).model_dump(),
            description=change.text,
            thread=change.thread,
            checkin=status.tip,
            base=status.base,
            checks=[CheckRecord.of(each) for each in status.checks],
            edited_pipelines=status.edited_pipelines,
            conflicts=status.conflicts,
            working=status.working.hash if status.working else None,
            approvers=status.approvers,
            holds=status.holds + status.waits,
            target_went_into=status.target_went_into or None,
            other_leaves=status.other_leaves,
            merge=f"{merge.state}. {merge.note}".strip(". ") if merge else None,
            queued_before=status.queued_before,
            result=change.result or None,
        )
