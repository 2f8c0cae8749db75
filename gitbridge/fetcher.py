"""Bring a source's branches and tags into a bare repository of OCX's."""

import os
import re
import select
import subprocess
from pathlib import Path

from core.mirror.copier import Progress
from ocxlib.errors import OcxError

from . import git
from .sources import SCHEMES, Source

_SILENT_SECONDS = 300
_COUNTED = re.compile(rb"(Receiving objects|Resolving deltas): +\d+% \((\d+)/(\d+)\)")
_STEPS = {b"Receiving objects": "Fetching objects", b"Resolving deltas": "Unpacking objects"}
_NOISE = re.compile(r"(remote: )?(\w+ (objects|deltas):|Total \d)|From |\s|$")
# printf is built into the shell, so the credentials reach no command line.
_HELPER = """!f() { test "$1" != get || printf 'username=%s\\npassword=%s\\n' "$OCX_USER" "$OCX_PASSWORD"; }; f"""
_ADVICE = {
    "could not read Username|Authentication failed|error: 40[13]": "Check the address, and give a user and a token "
    "that may read it.",
    "certificate": "If a private authority signed its certificate, name that in SSL_CERT_FILE for OCX.",
    "": "Check that `git clone` can read it from the server, and try again.",
}


def fetch(source: Source, store: Path, progress: Progress) -> str:
    """Returns the branch that the source's HEAD names, if any."""
    git.prepare(store)
    (store / "shallow").unlink(missing_ok=True)
    if source.is_folder:
        # Git distrusts another account's folder, and takes the exception only from a file.
        (store / ".gitconfig").write_text("")
        for path in (source.address, f"{source.address}/.git"):
            git.run(store, "config", "--global", "--add", "safe.directory", path)
    progress("Connecting", 0, 0)
    head = _run_remote(source, store, progress, "ls-remote", "--symref", "--", source.address, "HEAD")
    options = ("--progress", "--prune", "--no-tags", "--update-shallow", "--no-write-fetch-head")
    refs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
    _run_remote(source, store, progress, "fetch", *options, "--", source.address, *refs)
    if (store / "shallow").exists():
        raise OcxError(f"{source.address} has only part of its history. Run `git fetch --unshallow` there first.")
    found = re.search(r"^ref: refs/heads/(.+)\tHEAD$", head, re.MULTILINE)
    return found[1] if found else ""


def _run_remote(source: Source, store: Path, progress: Progress, *arguments: str) -> str:
    """The end of what git said."""
    env = {"GIT_ALLOW_PROTOCOL": "file" if source.is_folder else ":".join(SCHEMES)}
    settings = {"fetch.unpackLimit": "1"}
    if source.user or source.password:
        # Only for this host, so that a redirect does not take them along.
        settings[f"credential.{'/'.join(source.address.split('/')[:3])}.helper"] = _HELPER
        env |= {"OCX_USER": source.user or "git", "OCX_PASSWORD": source.password}
    said = b""
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    with git.started(store, *arguments, settings=settings, env=env, **streams) as process:
        output = git.pipe(process.stdout).fileno()
        waiting = select.poll()
        waiting.register(output, select.POLLIN)
        while waiting.poll(_SILENT_SECONDS * 1000):
            if not (chunk := os.read(output, 1 << 16)):
                break
            said = (said + chunk)[-(1 << 16) :]
            for step, done, total in _COUNTED.findall(chunk)[-1:]:
                progress(_STEPS[step], int(done), int(total))
        else:
            raise OcxError(f"{source.address} sent nothing for {_SILENT_SECONDS} s. Try again when it answers.")
        if process.wait():
            raise _failure(source, said.decode(errors="replace"))
    return said.decode(errors="replace")


def _failure(source: Source, said: str) -> OcxError:
    # A server may repeat what it was sent. With no password, the user's name is the token.
    if secret := source.password or source.user:
        said = said.replace(secret, "***")
    lines = [line.removeprefix("fatal: ").strip() for line in said.splitlines() if not _NOISE.match(line)]
    cause = "".join(filter(str.isprintable, " ".join(lines[:3])))[:400].rstrip(".") or "git was stopped"
    if "could not read Username" in cause:
        cause = "it asks who you are"
    advice = next(text for pattern, text in _ADVICE.items() if re.search(pattern, said))
    return OcxError(f"Cannot fetch {source.address}: {cause}. {advice}")
