"""Answer each turn of a session whose pattern says how a turn ends, and let it end once it is idle."""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nodes.run_tools.tool_dispatcher import ToolDispatcher
from ocxlib.errors import Busy, OcxError
from ocxlib.protocol import agent_steps
from ocxlib.protocol.json_paths import fits
from ocxlib.protocol.program_io import Answer

IDLE_SECONDS = 900
_CLOSING_SECONDS = 30
_POLL_SECONDS = 0.2
_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


def answer_each(output: Path, shape: Answer, dispatcher: ToolDispatcher, close_input: Callable[[], None]) -> int:
    """Returns once the run is over, with the offset in its output up to which it has been answered.

    The input is closed shortly before the time limit, so that a program that only waits ends well.
    """
    seconds = dispatcher.assignment.plan.limits.seconds
    deadline = closes_at = time.monotonic() + seconds - min(_CLOSING_SECONDS, seconds / 4)
    reader, answered, line, is_over = agent_steps.Reader(shape.steps), 0, bytearray(), False
    with output.open("rb") as file:
        while not is_over:
            is_over = dispatcher.over.wait(_POLL_SECONDS)
            while more := file.readline():
                line += more
                if not line.endswith(b"\n"):
                    continue
                event, text, closes_at = reader.add(bytes(line)), line.decode(errors="replace"), deadline
                line.clear()
                if event and fits(event, shape.turn):
                    said = (reader.end_turn(), shape.found_in(text)[0])
                    if _post(dispatcher, said[1] or said[0], shape.error_in(text)):
                        answered = reader.offset
                    closes_at = min(deadline, time.monotonic() + IDLE_SECONDS)
            if time.monotonic() > closes_at:
                close_input()
    return answered


def _post(dispatcher: ToolDispatcher, answer: str, error: str) -> bool:
    parts = [answer.strip(), f"The turn failed: {error}" if error else ""]
    with suppress(OcxError):  # it may have no branch, and what is left is checked in at the end
        dispatcher.call("push", {"comment": answer.strip().partition("\n")[0][:200] or "A turn of a session"})
    text, key = "\n\n".join(filter(None, parts)) or "The turn ended with no answer.", secrets.token_hex(16)
    while True:
        try:
            dispatcher.call("post", {"text": text}, key)
        except OcxError as refusal:
            log.warning("A turn's answer cannot be posted. %s", refusal)
            if not isinstance(refusal, Busy) or dispatcher.over.wait(_RETRY_SECONDS):
                return False
        else:
            return True
