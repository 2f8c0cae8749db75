"""Start a child process that cannot outlive its parent."""

import subprocess
from typing import IO

Stream = IO[bytes] | int | None


def spawn(
    command: list[str], env: dict[str, str] | None = None, output: Stream = None, errors: Stream = None
) -> "subprocess.Popen[bytes]":
    """The process dies with this one, and a terminal's Ctrl-C does not reach it."""
    return subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *command],
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=errors,
        start_new_session=True,
    )
