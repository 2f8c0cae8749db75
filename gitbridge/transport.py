"""Run git against another repository: over HTTPS with a token, or over SSH with the project's key."""

import os
import re
import select
import subprocess
import time
from pathlib import Path

from core.mirror.copier import Progress
from ocxlib.errors import OcxError

from . import git, ssh_keys
from .sources import SCHEMES, Source

_SILENT_SECONDS = 300
_COUNTED = re.compile(rb"(Receiving objects|Resolving deltas): +\d+% \((\d+)/(\d+)\)")
_STEPS = {b"Receiving objects": "Fetching objects", b"Resolving deltas": "Unpacking objects"}
_NOISE = re.compile(r"(remote: )?(\w+ (objects|deltas):|Total \d)|From |To |Delta compression|@|\s|$")
# printf is built into the shell, so the credentials reach no command line.
_HELPER = """!f() { test "$1" != get || printf 'username=%s\\npassword=%s\\n' "$OCX_USER" "$OCX_PASSWORD"; }; f"""
_ADVICE = {
    "No space left on device": "Make room on the disk that is full, and try again.",
    "could not read Username|Authentication failed|error: 40[13]": "Check the address, and give a user and a token "
    "that may {verb} it.",
    "Host key verification failed": "If you know why the host has a new key, press Forget the hosts' keys in the "
    "project's git settings.",
    "certificate": "If a private authority signed its certificate, name that in SSL_CERT_FILE for OCX.",
    "": "Check that git can {verb} it from the server, and try again.",
}


class Remote:
    def __init__(self, project: str, source: Source, store: Path, progress: Progress) -> None:
        """`progress` is also called while nothing comes, and may raise to cancel."""
        self._project, self._source, self._store, self._progress = project, source, store, progress

    def fetch(self) -> str:
        """Brings its branches and tags into the store. Returns the branch that its HEAD names, if any."""
        store, address = self._store, self._source.address
        git.prepare(store)
        (store / "shallow").unlink(missing_ok=True)
        if self._source.is_folder:
            # Git distrusts another account's folder, and takes the exception only from a file.
            (store / ".gitconfig").write_text("")
            for path in (address, f"{address}/.git"):
                git.run(store, "config", "--global", "--add", "safe.directory", path)
        failed, said = self._run("ls-remote", "--symref", "--", address, "HEAD")
        head = re.search(r"^ref: refs/heads/(.+)\tHEAD$", said, re.MULTILINE)
        if not failed:
            options = ("--progress", "--prune", "--no-tags", "--update-shallow", "--no-write-fetch-head")
            kinds = ["heads", "tags"] + ["remotes/origin"] * self._source.is_folder
            refs = [f"+refs/{kind}/*:refs/{kind}/*" for kind in kinds]
            failed, said = self._run("fetch", *options, "--", address, *refs)
        if failed:
            raise self._failure("fetch", "read", said)
        if (store / "shallow").exists():
            raise OcxError(f"{address} has only part of its history. Run `git fetch --unshallow` there first.")
        return head[1] if head else ""

    def push(self, refs: dict[str, str]) -> dict[str, str]:
        """Takes each ref's id. Returns why each of those that were refused was. It never forces."""
        wanted = (f"{to}:{ref}" for ref, to in refs.items())
        failed, said = self._run("push", "--porcelain", "--progress", "--", self._source.address, *wanted)
        refused = dict(re.findall(r"^!\t\w+:(\S+)\t[^(\n]*\(?(.*?)\)?$", self._masked(said), re.MULTILINE))
        if failed and not refused:
            raise self._failure("push to", "write to", said)
        return refused

    def _run(self, *arguments: str) -> tuple[int, str]:
        """The exit status, and the end of what git said."""
        source, settings = self._source, {"fetch.unpackLimit": "1"}
        env = {"GIT_ALLOW_PROTOCOL": "file" if source.is_folder else "ssh" if source.is_ssh else ":".join(SCHEMES)}
        if source.is_ssh:
            env |= {"GIT_SSH_COMMAND": ssh_keys.command(self._project), "GIT_SSH_VARIANT": "ssh"}
        elif source.user or source.password:
            # Only for this host, so that a redirect does not take them along.
            settings[f"credential.{'/'.join(source.address.split('/')[:3])}.helper"] = _HELPER
            env |= {"OCX_USER": source.user or "git", "OCX_PASSWORD": source.password}
        said, heard_at, reached = b"", time.monotonic(), ("Connecting", 0, 0)
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        with git.started(self._store, *arguments, settings=settings, env=env, **streams) as process:
            output = git.pipe(process.stdout).fileno()
            waiting = select.poll()
            waiting.register(output, select.POLLIN)
            while time.monotonic() - heard_at < _SILENT_SECONDS:
                self._progress(*reached)
                if waiting.poll(500):
                    if not (chunk := os.read(output, 1 << 16)):
                        return process.wait(), said.decode(errors="replace")
                    said, heard_at = (said + chunk)[-(1 << 18) :], time.monotonic()
                    for step, done, total in _COUNTED.findall(chunk)[-1:]:
                        reached = _STEPS[step], int(done), int(total)
        raise OcxError(f"{source.address} sent nothing for {_SILENT_SECONDS} s. Try again when it answers.")

    def _masked(self, said: str) -> str:
        """A server may repeat what it was sent. With no password, the user's name is the token."""
        secret = self._source.password or self._source.user
        return said.replace(secret, "***") if secret else said

    def _failure(self, action: str, verb: str, said: str) -> OcxError:
        lines = [
            each.removeprefix("fatal: ").strip() for each in self._masked(said).splitlines() if not _NOISE.match(each)
        ]
        cause = "".join(filter(str.isprintable, " ".join(lines[:3])))[:400].rstrip(".") or "git was stopped"
        advice = next(text for pattern, text in _ADVICE.items() if re.search(pattern, said)).format(verb=verb)
        if "could not read Username" in cause:
            cause = "it asks who you are"
        elif "Host key verification failed" in said:
            cause = "its host key is not the one that OCX saw first"
        elif self._source.is_ssh and re.search(r"(?i)denied|not found|read.only", said):
            advice = f"Let this key {verb} the repository, as a deploy key: {ssh_keys.public(self._project)}"
        return OcxError(f"Cannot {action} {self._source.address}: {cause}. {advice}")
