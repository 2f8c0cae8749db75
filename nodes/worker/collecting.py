"""What a run leaves once its container is gone: its outcome, answer, kept files, archive and changes."""

from ocxweb import archives
from ocxweb.errors import OcxError
from ocxweb.protocol import output
from ocxweb.protocol.messages import Ended
from ocxweb.protocol.planning import Plan
from ocxweb.protocol.strict_json import storable
from ocxweb.protocol.words import Outcome

from . import changes, launching, wire
from .container import Exit
from .desk import Desk
from .masking import Mask
from .records import Record
from .workspace import TooMuchKept, Workspace, payload_owner

_ANSWER_BYTES = 8 << 20


def result(
    record: Record, workspace: Workspace, plan: Plan, exit: Exit, mask: Mask, blocked: list[str], desk: Desk | None
) -> wire.Result:
    outcome, note = launching.verdict(exit, plan)
    files, archive, push = {}, None, None
    try:
        files = {mask.hide_in(name): mask.hide(content) for name, content in workspace.kept(plan.keep).items()}
    except TooMuchKept as error:
        note = f'{note} {error}, so none was kept. Narrow "keep".'
        if outcome == Outcome.SUCCEEDED:
            outcome, exit.limit = Outcome.FAILED, "keep"
    try:
        if desk and desk.assignment.checkin:
            push = _last_push(desk, workspace, outcome)
        if plan.archive and outcome == Outcome.SUCCEEDED:
            archive = _pack(record, workspace, plan.archive, mask)
    except OcxError as error:
        outcome, note = Outcome.FAILED if outcome == Outcome.SUCCEEDED else outcome, f"{note} {error}"
    with record.log.open("rb") as file:
        clipped = output.clip(file)
        file.seek(max(file.seek(0, 2) - _ANSWER_BYTES, 0))
        answer, figures = plan.answer.found_in(file.read().decode(errors="replace")) if plan.answer else ("", {})
    ended = Ended(
        run=record.hold.run,
        outcome=outcome,
        note=mask.hide_in(storable(note.strip())) or None,
        exit=exit.code,
        limit=exit.limit,
        seconds=round(exit.seconds, 3),
        usage=exit.usage | figures or None,
        archive=archive,
        blocked=[storable(host) for host in mask.in_any_case().hide_in(blocked)] or None,
    )
    answer = mask.hide_in(answer)[: 2 * output.TAIL_BYTES]
    return wire.Result(hold=record.hold, ended=ended, log=clipped, files=files, answer=answer, push=push)


def _last_push(desk: Desk, workspace: Workspace, outcome: Outcome) -> wire.Push:
    with desk.busy:  # a trial or a push may still be under way
        if not payload_owner():
            workspace.unlock()
        comment = "What was left when the run " + (outcome if outcome != Outcome.STOPPED else "was stopped")
        comment = desk.assignment.title if outcome == Outcome.SUCCEEDED and desk.assignment.title else comment
        return changes.to_push(desk.assignment.hold, comment, desk.tree, desk.base, desk.mask)


def _pack(record: Record, workspace: Workspace, folder: str, mask: Mask) -> str:
    with record.archive.open("w+b") as file:
        archives.pack(workspace.entries(), folder, file)
        file.seek(0)
        if mask.is_in(file):
            raise OcxError(
                "The build wrote a secret into its files, so they stay on the node. Give it to the app instead."
            )
        file.seek(0)
        return archives.digest_of(file)
