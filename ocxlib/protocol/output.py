"""Bytes from a program: bounded, and never an artifact or a message."""

from typing import BinaryIO

from . import terminal

LOG_BYTES = 1 << 20
TRIGGERED_LOG_BYTES = 32 << 10
"""For a run that OCX asked for and that succeeded, since every clone keeps each log for ever."""
_TAIL_LINES = 40
TAIL_BYTES = 8 << 10
# An artifact begins with a capital letter or a signature's dashes, so these bytes cannot be one.
_WRAPPER = b"#ocx wrapped\n"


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


def last_lines(log: bytes) -> str:
    """The end of a log as plain text, for the post."""
    lines = terminal.plain(log[-4 * TAIL_BYTES :].decode(errors="replace")).rstrip().split("\n")[-_TAIL_LINES:]
    return "\n".join(lines).encode()[-TAIL_BYTES:].decode(errors="ignore")
