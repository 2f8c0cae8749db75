"""Run the `fossil` program."""

import os
import re
import signal
import subprocess
from contextlib import nullcontext, suppress
from pathlib import Path

from ocxlib import atomic_files, paths
from ocxlib.errors import Busy, OcxError

from . import http_server

_PASSED_ON = ("PATH", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR")


def executable() -> str:
    return os.environ.get("OCX_FOSSIL") or "fossil"


def environment(home: Path) -> dict[str, str]:
    """A home of OCX's own keeps the operator's global Fossil settings out, and ours out of theirs."""
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
        "FOSSIL_HOME": str(home),
        "USER": "ocx",
    }


def between_forms(home: Path, repository: Path, seconds: float = http_server.TURN_SECONDS) -> paths.Lock:
    """None of Fossil's forms writes to the repository while this is held."""
    try:
        return paths.Lock(http_server.turn_file(home, repository), seconds=seconds, shared=True)
    except BlockingIOError:
        raise Busy(f"A form in Fossil holds up the writes to {repository.name}.") from None


def run(*arguments: str | Path, home: Path, stdin: bytes = b"", seconds: float = 3600, warnings: bool = False) -> bytes:
    """Returns its output, and with `warnings` those too."""
    settings = home / ".fossil"
    if not settings.exists():
        # Fossil makes this file on first use, and of two that start together, one fails.
        with atomic_files.temporary(home, is_folder=True) as temp, suppress(FileExistsError):
            _run(("all", "list"), temp, b"", seconds)
            os.link(temp / settings.name, settings)
    with between_forms(home, Path(arguments[1])) if arguments[0] == "http" else nullcontext():
        output, warned = _run(arguments, home, stdin, seconds)
    return output + warned if warnings else output


def xfer(path: Path, kind: str, body: bytes, *options: str, home: Path, cookie: str = "", seconds: float) -> bytes:
    """One round trip of Fossil's sync protocol, with no server. Returns the whole HTTP answer."""
    lines = ["POST /xfer HTTP/1.0", "Host: localhost", f"Content-Type: {kind}", f"Content-Length: {len(body)}"]
    head = "".join(f"{line}\r\n" for line in (*lines, *[f"Cookie: {cookie}"] * bool(cookie), "")).encode("latin-1")
    arguments = (str(path), "--nojail", "--nossl", "--ipaddr", "127.0.0.1", *options)
    return run("http", *arguments, stdin=head + body, home=home, seconds=seconds)


def _run(arguments: tuple[str | Path, ...], home: Path, stdin: bytes, seconds: float) -> tuple[bytes, bytes]:
    try:
        # With no controlling terminal, Fossil reads a password from standard input.
        done = subprocess.run(
            [executable(), *arguments],
            input=stdin,
            capture_output=True,
            env=environment(home),
            cwd="/",
            timeout=seconds,
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise OcxError(f"{executable()} is not installed. Run scripts/setup, or set OCX_FOSSIL.") from error
    except subprocess.TimeoutExpired as error:
        raise Busy(f"`fossil {arguments[0]}` did not finish in {seconds:g} s.") from error
    if done.returncode in (-signal.SIGKILL, -signal.SIGTERM):  # no refusal: its work may even be done
        raise Busy(f"`fossil {arguments[0]}` was killed.")
    if done.returncode:
        complaint = b" ".join([*re.findall(rb"Error: .*", done.stdout), done.stderr]).strip() or done.stdout
        message = " ".join(complaint.decode(errors="replace").split())[-400:]
        raise (Busy if "is locked" in message else OcxError)(f"`fossil {arguments[0]}` failed: {message}")
    return done.stdout, done.stderr
