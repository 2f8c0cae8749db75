"""What a run leaves once its container is gone: its outcome, answer, kept files, archive and changes."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from nodes import wire
from nodes.run_tools.file_tree import Tree
from nodes.run_tools.tool_dispatcher import ToolDispatcher
from ocxlib import archives
from ocxlib.errors import OcxError
from ocxlib.protocol import agent_steps, output
from ocxlib.protocol.constants import KEPT_BYTES, Outcome
from ocxlib.protocol.messages import Ended
from ocxlib.protocol.planner import Plan
from ocxlib.protocol.program_io import Answer
from ocxlib.protocol.strict_json import storable
from ocxlib.sandbox.container import Exit
from ocxlib.sandbox.masking import Mask
from ocxlib.sandbox.workspace import Workspace, container_uid
from ocxlib.tools.toolkit import inner_path

from . import kept_files, launcher
from .spool import SpoolEntry

_PART_BYTES = 1 << 20
_PART_OBJECTS = 10_000
_CAUSE_CHARACTERS = 600


def result(
    entry: SpoolEntry,
    workspace: Workspace,
    plan: Plan,
    exit: Exit,
    mask: Mask,
    blocked: list[str],
    dispatcher: ToolDispatcher | None,
    answered: int = 0,
) -> wire.Result:
    """`answered` is the offset in the log up to which a session's turns have had their posts."""
    outcome, note = launcher.verdict(exit, plan)
    with entry.output.open() as file:
        clipped = output.clip(file)
        answer, figures, cause = _answer_in(file, plan.answer, answered) if plan.answer else ("", {}, "")
    if cause and outcome == Outcome.FAILED and not exit.limit:
        note = _failure(mask.hide_in(cause))
    files: dict[str, bytes] = {}
    archive, push = None, None
    try:
        files, unkept = kept_files.kept(workspace, plan.keep, mask)
        note = f"{note} {unkept}".strip()
    except kept_files.TooMuchKept as error:
        note = f'{note} {error}, so none was kept. Narrow "keep".'
        if outcome == Outcome.SUCCEEDED:
            outcome, exit.limit = Outcome.FAILED, "keep"
    try:
        if dispatcher and dispatcher.assignment.checkin:
            push = _last_push(dispatcher, workspace, outcome)
            note += ignored_note(dispatcher.tree, push.removed, mask)
        if plan.archive and outcome == Outcome.SUCCEEDED:
            archive = _pack(entry, workspace, plan.archive, mask)
    except OcxError as error:
        outcome, note = Outcome.FAILED if outcome == Outcome.SUCCEEDED else outcome, f"{note} {error}"
    ended = Ended(
        run=entry.lease_id.run,
        outcome=outcome,
        note=mask.hide_in(storable(note.strip())) or None,
        exit=exit.code,
        limit=exit.limit,
        seconds=round(exit.seconds, 3),
        usage=figures | exit.usage or None,  # what was measured replaces what the program reports
        archive=archive,
        blocked=[storable(host) for host in mask.in_any_case().hide_in(blocked)] or None,
    )
    answer = output.clip(io.BytesIO(mask.hide(answer.encode())), KEPT_BYTES // 2).decode(errors="replace")
    return wire.Result(
        lease_id=entry.lease_id,
        ended=ended,
        log=clipped,
        files=files,
        toolchain=_solution(workspace),
        answer=answer,
        push=push,
    )


def _failure(cause: str) -> str:
    said = " ".join(cause.split()).removesuffix(".")
    said = said[:_CAUSE_CHARACTERS] + " ..." * (len(said) > _CAUSE_CHARACTERS)
    return f'The program failed, and says: "{said}". If that is about its key or a limit, an admin can change it.'


def _solution(workspace: Workspace) -> bytes:
    return workspace.toolchain.solution if workspace.toolchain else b""


def _answer_in(log: BinaryIO, shape: Answer, answered: int) -> tuple[str, dict[str, object], str]:
    """With its figures, and the cause that it gives if it failed."""
    answer, figures, cause = "", dict[str, object](), ""
    for part in _parts(log):
        text, more = shape.found_in(printed := part.decode(errors="replace"))
        answer, figures, cause = text or answer, figures | more, shape.error_in(printed) or cause
    if answered or not answer:
        reader = agent_steps.Reader(shape.steps)
        log.seek(answered)
        for line in log if shape.steps else ():
            reader.add(line)
        answer = reader.end_turn()
    return answer, figures, cause


def _parts(log: BinaryIO) -> Iterator[bytearray]:
    """It is cut only where an object begins."""
    log.seek(0)
    part, objects = bytearray(), 0
    for line in log:
        if line.startswith(b"{"):
            if len(part) > _PART_BYTES or objects >= _PART_OBJECTS:
                yield part
                part, objects = bytearray(), 0
            objects += 1
        part += line if objects else b""
    yield part


def _last_push(dispatcher: ToolDispatcher, workspace: Workspace, outcome: Outcome) -> wire.Push:
    with dispatcher.busy:  # a trial or a push may still be under way
        if not container_uid():
            workspace.unlock()
        comment = "What was left when the run " + (outcome if outcome != Outcome.STOPPED else "was stopped")
        title = dispatcher.assignment.title if outcome == Outcome.SUCCEEDED else ""
        return dispatcher.to_push(title or comment)


def ignored_note(tree: Tree, removed: list[str], mask: Mask) -> str:
    """On what the ignore rules kept out of a check-in, where that may come as a surprise."""
    note = ""
    if still := sorted(tree.still_ignored):
        note += f" The checkout's own rules still ignore {kept_files.listed(still, mask)}."
    with suppress(OcxError, OSError):  # an ignored folder may be unreadable, which must not fail the run
        if moved := tree.moved_to_ignored(removed):
            note += f" Moved to an ignored path, and so removed: {kept_files.listed(moved, mask)}."
        elif beside := tree.ignored_beside(removed):
            note += f" A file was removed, and these beside it are ignored: {kept_files.listed(beside, mask)}."
    return note and f'{note} To check in such a file, name it after a "!" in .gitignore.'


def _pack(entry: SpoolEntry, workspace: Workspace, folder: str, mask: Mask) -> str:
    with entry.packing(entry.archive) as file:
        others: list[str] = []
        archives.pack(workspace.entries(others), folder, file, _solution(workspace))
        inside = f"{inner_path(folder)}/".lstrip("/")
        if unread := [name for name in others if name.endswith("/") and name.startswith(inside)]:
            raise OcxError(f"The build's folder {kept_files.listed(unread, mask)} cannot be read. Shorten its path.")
        file.seek(0)
        if mask.is_in(file):
            raise OcxError(
                "The build wrote a secret into its files, so they stay on the node. Give it to the app instead."
            )
        file.seek(0)
        return archives.digest_of(file)
