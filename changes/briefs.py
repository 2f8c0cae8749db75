"""What an agent is told at the start of a round."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from core.accounts import audience
from ocxlib.diffs.hunks import split_lines
from ocxlib.errors import OcxError, suppress_lasting
from ocxlib.fossil import checkins, merger
from ocxlib.protocol import output, post_text
from runs import logs
from runs.models import Run

from .checks import Check, has_bad_file
from .comments import Placed, threads
from .models import Change, Review
from .status import Status

_AROUND = 3
_LINE_CHARACTERS = 500


def write(status: Status, reviews: Sequence[Review], *, merges: bool) -> str:
    change = status.change
    parts = [f"You are continuing {change.branch}, which is proposed for {change.target}."]
    if merges:
        parts.append(f"Your files have {change.target} merged in. Your check-in completes the merge.")
    if merges and status.conflicts:
        parts.append(
            f"These files conflict: {post_text.listed(status.conflicts, 200)}. In each, keep what both meant, and "
            f"remove every line that marks a conflict. If there is a file {merger.NOTES}, follow it and remove it."
        )
    parts += [f"{each.sender} reviewed it:\n\n{post_text.quoted(each.text)}" for each in reviews if each.text.strip()]
    for placed in threads(status):
        if not placed.comment.resolved_by and (placed.line or placed.comment.review in reviews):
            parts += _comment(status, placed)
    parts += [_failure(status, check) for check in status.failed]
    return "\n\n".join(parts) + "\n"


def _comment(status: Status, placed: Placed) -> Iterator[str]:
    comment = placed.comment
    where = f"{placed.file}, line {placed.line}" if placed.line else f"{placed.file}, on a line that has changed since"
    removed = " of the version before your branch" * (comment.side == "old")
    yield f"Comment {comment.key} by {comment.review.sender}, on {where}{removed}:"
    with status.project.open() as repository, suppress(OcxError):  # it was shunned
        is_current = placed.line and comment.side == "new"
        checkin, path = (status.tip, placed.file) if is_current else (comment.checkin, comment.file)
        line = placed.line if placed.line and is_current else comment.line
        lines = split_lines(checkins.content(repository, checkins.tree(repository, checkin)[path]))
        yield "\n".join(
            f"  {'>' if number == line else ' '} {number:4} {_shown(lines[number - 1])}"
            for number in range(max(line - _AROUND, 1), min(line + _AROUND, len(lines)) + 1)
        )
    yield post_text.quoted(comment.text)
    if comment.suggestion is not None:
        yield "Suggested in place of that line:\n\n" + _indented(comment.suggestion or "(nothing)")
    yield from (f"{each.sender} replied:\n\n{post_text.quoted(each.text)}" for each in comment.replies.all())


def _shown(line: bytes) -> str:
    text = line.decode(errors="replace").rstrip("\r\n")
    return text[:_LINE_CHARACTERS] + "\u2026" * (len(text) > _LINE_CHARACTERS)


def _indented(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def _may_repeat(run: Run, change: Change) -> bool:
    """Whether the agent may have its log, which it could repeat on the change's thread."""
    if run.is_sealed or run.tool_needs:
        return False
    is_on_own_thread = run.cause == run.request.get("checkout")  # a check-in started it, so no one's words reached it
    return is_on_own_thread or audience.may_copy(run.project, needs=run.topic.right, to=change.topic.right)


def _failure(status: Status, check: Check) -> str:
    said = f"The check {check.name} failed{' on the merged result' * (check in status.merge_checks)}."
    if (run := check.run) and _may_repeat(run, status.change):
        if has_bad_file(run):
            return f"{said} {run.ended.get('note', '')}"
        with suppress_lasting(), logs.open_log(run) as log:
            return f"{said} The end of its log:\n\n{_indented(output.last_lines(output.clip(log)))}"
    return said
