"""Take out of a report what some readers of its thread may not read. It goes into a file that `withheld` names."""

import json
from typing import Any, TypeVar

from core.accounts import audience
from ocxlib.fossil.cards import name_of
from ocxlib.protocol.constants import UNNAMED, Outcome
from ocxlib.protocol.messages import Ended, Started
from ocxlib.protocol.output import TAIL_BYTES

from . import rights
from .models import Run

Report = TypeVar("Report", Started, Ended)

_RIGHTS_AND_DEADLINE = ("seconds", "no_password", "own_thread")
"""The limits that the server itself holds a run to, which must not go with a file that is shunned."""
_FROM_THE_PROGRAM = {"note", "files", "left_out", "blocked"}


def from_started(run: Run, started: Started) -> tuple[Started, list[bytes]]:
    """A pattern is a wiki page."""
    if not run.pattern or audience.may_copy(run.project, needs="j", to=run.topic.right):
        return started, []
    limits = {name: value for name, value in started.limits.items() if name in _RIGHTS_AND_DEADLINE}
    withheld = started.model_dump(include={"command", "limits"})
    return _replaced(run, started, {"command": [], "limits": limits}, withheld)


def from_ended(run: Run, ended: Ended, *, by_node: bool, words: str) -> tuple[Ended, list[bytes]]:
    """A node's note may name files or quote the pattern. Of the server's notes, only a refusal may quote it.

    `words` are the answer or the end of the output. If they are sealed, the memory finds them here.
    """
    may_quote = by_node or (ended.outcome == Outcome.REFUSED and not (run.denied or ended.limit))
    withheld = ended.model_dump(include=_FROM_THE_PROGRAM if may_quote else set(), exclude_none=True)
    if "note" in withheld and ended.note == rights.lapse(run):  # the server's own words, about the person
        del withheld["note"]
    is_sealed = run.is_sealed
    if is_sealed and words:
        withheld["words"] = words[: 2 * TAIL_BYTES]
    if not withheld or (not is_sealed and audience.may_copy(run.project, needs=run.report_needs, to=run.topic.right)):
        return ended, []
    shown: dict[str, Any] = dict.fromkeys(_FROM_THE_PROGRAM & withheld.keys())
    if "note" in withheld:
        shown["note"] = f"{_cause(ended)}Its page says more, which some readers here may not read."
    if "left_out" in withheld:  # so that it stays incomplete if the file is lost
        shown["left_out"] = {UNNAMED: "Its page names them."}
    return _replaced(run, ended, shown, withheld)


def _cause(ended: Ended) -> str:
    if ended.limit:
        return f'It exceeded the limit "{ended.limit}". '
    return f"It exited with {ended.exit}. " if ended.exit else ""


def _replaced(run: Run, report: Report, shown: dict[str, Any], withheld: dict[str, Any]) -> tuple[Report, list[bytes]]:
    file = run.pack(json.dumps(withheld, indent=2).encode())
    return report.model_copy(update=shown | {"withheld": name_of(file)}), [file]
