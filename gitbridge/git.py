"""Run `git` on a project's store, for as long as a transfer takes."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ocxlib import git_program, paths
from ocxlib.errors import OcxError

_PASSED_ON = ("TMPDIR", "http_proxy", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY")
_RENAMED = {"SSL_CERT_FILE": "GIT_SSL_CAINFO", "SSL_CERT_DIR": "GIT_SSL_CAPATH"}
_SETTINGS = {
    "gc.autoDetach": "false",
    "gc.pruneExpire": "never",
    "repack.writeBitmaps": "false",
    "core.bigFileThreshold": "32m",
    "core.packedGitLimit": "256m",
    "core.packedGitWindowSize": "32m",
    "pack.threads": "1",
    "pack.windowMemory": "64m",
    "pack.deltaCacheSize": "32m",
}


def folder_of(project: str) -> Path:
    """Nothing in it needs a backup: all can be made again from Fossil and the source."""
    return paths.data() / "git" / project


def _environment(store: Path, settings: Mapping[str, str]) -> dict[str, str]:
    env = git_program.environment(store) | {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    env |= {new: os.environ[old] for old, new in _RENAMED.items() if os.environ.get(old)}
    env |= {"HOME": str(store), "GIT_TERMINAL_PROMPT": "0"}
    env |= {"GIT_NO_LAZY_FETCH": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
    env |= {"GIT_DEFAULT_REF_FORMAT": "files", "GIT_DEFAULT_HASH": "sha1"}
    for number, (key, value) in enumerate({**_SETTINGS, **settings}.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(number + 1)
    return env


@contextmanager
def started(
    store: Path,
    *arguments: str,
    settings: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    **streams: Any,
) -> Iterator["subprocess.Popen[bytes]"]:
    """It does not outlive the block, nor this process. A stream that is not named is a pipe."""
    if not shutil.which("git"):
        raise OcxError("git is not installed on the server. Install it, or run scripts/setup.")
    options: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", "git", *arguments],
        env={**_environment(store, settings or {}), **(env or {})},
        cwd="/",
        start_new_session=True,
        **options | streams,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
            with suppress(BrokenPipeError):
                stream.close()
        process.wait()


def pipe(stream: IO[bytes] | None) -> IO[bytes]:
    assert stream
    return stream


def run(store: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    with started(store, *arguments, env=env) as process:
        output, said = process.communicate(stdin)
    if process.returncode:
        raise failure(arguments[0], said)
    return output


def failure(command: str, said: bytes) -> OcxError:
    text = " ".join(said.decode(errors="replace").split())[-400:] or "it was stopped"
    return OcxError(f"`git {command}` failed on the server: {text}. Check the data folder's disk, and try again.")


def prepare(store: Path) -> None:
    """The caller has the store to itself, so any lock or temporary file in it is one that a killed git left."""
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    for stale in [*store.rglob("*.lock"), *store.glob("objects/pack/tmp_*"), *store.glob("objects/pack/*.keep")]:
        stale.unlink()
    run(store, "init", "--quiet", "--bare", "--template=")


def refs(store: Path, *options: str) -> dict[bytes, str]:
    """Each one's id, by its whole name."""
    lines = run(store, "for-each-ref", "--format=%(objectname) %(refname)", *options).split(b"\n")[:-1]
    return {line[41:]: line[:40].decode() for line in lines}


def write_refs(store: Path, head: str, ids: Mapping[bytes, str]) -> None:
    """In one file, so that a client sees them all move at once."""
    paths.write_privately(store / "packed-refs", b"".join(b"%s %s\n" % (to.encode(), ref) for ref, to in ids.items()))
    paths.write_privately(store / "HEAD", f"ref: {head}\n")
