"""Run the `fossil` program."""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

from ocxlib import atomic_files, paths
from ocxlib.errors import Busy, OcxError

from . import http_server, prestarted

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


def run(*arguments: str | Path, home: Path, stdin: bytes = b"", seconds: float = 3600) -> bytes:
    _make_settings(home)
    with between_forms(home, Path(arguments[1])) if arguments[0] == "http" else nullcontext():
        return _finish(_start(arguments, home), arguments[0], stdin, seconds)[0]


def transfer(
    *arguments: str | Path, home: Path, stdin: bytes, watching: Callable[[int], AbstractContextManager[None]]
) -> bytes:
    """A clone or a pull. Returns its output and its warnings. `watching` gets the id of its process."""
    _make_settings(home)
    with watching((process := _start(arguments, home)).pid):
        return b"".join(_finish(process, arguments[0], stdin, 3600))


def xfer(path: Path, kind: str, body: bytes, *options: str, home: Path, cookie: str = "", seconds: float) -> bytes:
    """One round trip of Fossil's sync protocol, with no server. Returns the whole HTTP answer."""
    lines = ["POST /xfer HTTP/1.0", "Host: localhost", f"Content-Type: {kind}", f"Content-Length: {len(body)}"]
    head = "".join(f"{line}\r\n" for line in (*lines, *[f"Cookie: {cookie}"] * bool(cookie), "")).encode("latin-1")
    arguments = _xfer_arguments(path, options)
    _make_settings(home)
    with between_forms(home, path):
        process = prestarted.take(_key(path, arguments, home)) or _start(arguments, home)
        return _finish(process, "http", head + body, seconds)[0]


def prestart_xfer(path: Path, *options: str, home: Path) -> None:
    """For a round trip that is about to follow. The process takes no lock until it has its input."""
    arguments = _xfer_arguments(path, options)
    _make_settings(home)
    prestarted.add(_key(path, arguments, home), partial(_start, arguments, home))


def _xfer_arguments(path: Path, options: tuple[str, ...]) -> tuple[str, ...]:
    return "http", str(path), "--nojail", "--nossl", "--ipaddr", "127.0.0.1", *options


def _key(path: Path, arguments: tuple[str, ...], home: Path) -> Hashable:
    """A process has its file open, and must not write to one that was replaced."""
    return executable(), arguments, home, path.exists() and path.stat().st_ino


def _make_settings(home: Path) -> None:
    """Fossil makes this file on first use, and of two that start together, one fails."""
    settings = home / ".fossil"
    if not settings.exists():
        with atomic_files.temporary(home, is_folder=True) as temp, suppress(FileExistsError):
            _finish(_start(("all", "list"), temp), "all", b"", 60)
            os.link(temp / settings.name, settings)


def _start(arguments: Sequence[str | Path], home: Path) -> prestarted.Process:
    try:
        # With no controlling terminal, Fossil reads a password from standard input.
        return subprocess.Popen(
            [executable(), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment(home),
            cwd="/",
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise OcxError(f"{executable()} is not installed. Run scripts/setup, or set OCX_FOSSIL.") from error


def _finish(process: prestarted.Process, command: str | Path, stdin: bytes, seconds: float) -> tuple[bytes, bytes]:
    with process:
        try:
            output, errors = process.communicate(stdin, seconds)
        except subprocess.TimeoutExpired as error:
            raise Busy(f"`fossil {command}` did not finish in {seconds:g} s.") from error
        finally:
            process.kill()
    if process.returncode in (-signal.SIGKILL, -signal.SIGTERM):  # no refusal: its work may even be done
        raise Busy(f"`fossil {command}` was killed.")
    if process.returncode:
        complaint = b" ".join([*re.findall(rb"Error: .*", output), errors]).strip() or output
        message = " ".join(complaint.decode(errors="replace").split())[-400:]
        raise (Busy if "is locked" in message else OcxError)(f"`fossil {command}` failed: {message}")
    return output, errors
