"""Start a child process that cannot outlive its parent."""

import subprocess
from typing import IO

Stream = IO[bytes] | int | None


def spawn(
    command: list[str],
    env: dict[str, str] | None = None,
    output: Stream = None,
    errors: Stream = None,
    *,
    is_capable: bool = False,
) -> "subprocess.Popen[bytes]":
    """The process dies with this one, and a terminal's Ctrl-C does not reach it.

    Only if `is_capable` does it inherit capabilities. systemd grants one for low ports, and bubblewrap refuses any.
    """
    return subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *([] if is_capable else ["--ambient-caps=-all"]), *command],
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=errors,
        start_new_session=True,
    )
