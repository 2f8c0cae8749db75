"""Bytes from a program: bounded, and never an artifact or a message."""

import re
from typing import BinaryIO

LOG_BYTES = 1 << 20
TRIGGERED_LOG_BYTES = 32 << 10
"""For a run that OCX asked for and that succeeded, since every clone keeps each log for ever."""
_TAIL_LINES = 40
TAIL_BYTES = 8 << 10
# An artifact begins with a capital letter or a signature's dashes, so these bytes cannot be one.
_WRAPPER = b"#ocx wrapped\n"
ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])")
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def wrap(content: bytes) -> bytes:
    return _WRAPPER + content


def unwrap(stored: bytes) -> bytes:
    return stored.removeprefix(_WRAPPER)


def clip(output: BinaryIO, most: int = LOG_BYTES) -> bytes:
    """The two ends of an output, with the cut marked."""
    size = output.seek(0, 2)
    output.seek(0)
    if size <= most:
        return output.read(size)
    head = output.read(most // 2)
    output.seek(size - most // 2)
    return head + b"\n[... %d bytes cut ...]\n" % (size - most) + output.read(most // 2)


def shown_lines(text: str) -> list[str]:
    """A terminal would show only what follows a line's last carriage return."""
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]


def last_lines(log: bytes) -> str:
    """The end of a log as plain text, for the post."""
    text = ESCAPE.sub("", log[-4 * TAIL_BYTES :].decode(errors="replace"))
    lines = shown_lines(text.rstrip())[-_TAIL_LINES:]
    return CONTROL.sub("\ufffd", "\n".join(lines)).encode()[-TAIL_BYTES:].decode(errors="ignore")
