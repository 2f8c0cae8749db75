"""`git push`: a developer's commits become check-ins in their name, and keep their ids."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from django.urls import reverse

from core.accounts.people import Actor
from core.mirror import sync
from core.mirror.handlers import handlers
from core.web.pages import public_url
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, checkins, git_ids
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import ASIDE

from . import commits, exporter, git, history, kept_tags, leaves, objects, upstream
from .batch import Batch
from .converter import Converter

NOTHING = "0" * 40
_RESERVED = (history.UPSTREAM, git_ids.DROPPED, git_ids.TAGGED, ASIDE)


class Command(NamedTuple):
    old: str
    new: str
    ref: bytes


def apply(actor: Actor, received: Path, commands: list[Command]) -> tuple[dict[bytes, str], list[str]]:
    """`received` has the new objects, and borrows the served ones. Returns each ref's refusal, and lines to show."""
    refusals, lines = {}, []
    with paths.turn(f"{actor.project.name}.push", 600), actor.project.open() as repository:
        push = _Push(actor, repository, received)
        for command in sorted(commands, key=push.place_in_order):
            try:
                lines += push.apply(command)
            except OcxError as error:
                refusals[command.ref] = str(error)
    sync.catch_up(actor.project)
    return refusals, lines


class _Push:
    def __init__(self, actor: Actor, repository: Repository, received: Path) -> None:
        self._actor, self._repository, self._store = actor, repository, received
        self._refs = git.refs(exporter.refresh(actor.project))
        git.write_refs(received, "refs/heads/none", self._refs)
        entries = history.entries(repository)
        self._served = [(commit, entries[name]) for name, commit in git_ids.load(repository).items() if name in entries]
        self._known = dict(self._served)
        self._renamed = {each.commit or each.pushed for each in entries.values()} - self._known.keys()

    def place_in_order(self, command: Command) -> tuple[bool, int]:
        """A branch comes before one that is built on it, and tags come last."""
        is_branch = command.ref.startswith(b"refs/heads/") and self._commit_of(command.new)
        return not is_branch, len(self._new_commits(command.new)) if is_branch else 0

    def apply(self, command: Command) -> list[str]:
        kind, _, name = command.ref.decode(errors="replace").removeprefix("refs/").partition("/")
        if kind not in ("heads", "tags") or not command.ref.startswith(b"refs/"):
            raise OcxError("OCX takes only branches and tags")
        if command.new == NOTHING:
            raise OcxError("OCX deletes nothing. Close the branch, or cancel the tag, in Fossil")
        if not (name and name.isprintable() and git_ids.git_name(name) == name and command.ref.endswith(name.encode())):
            raise OcxError("its name must be plain UTF-8. Choose another")
        if command.old != self._refs.get(command.ref, NOTHING):
            raise OcxError("it has moved meanwhile. Fetch, and push again")
        if not (commit := self._commit_of(command.new)) or (kind == "heads" and commit != command.new):
            raise OcxError("it must name a commit")
        if command.old == NOTHING and checkins.tip(self._repository, name):
            raise OcxError(f"Fossil has a branch or a tag named {name} already. Choose another name")
        main = checkins.main_branch(self._repository)
        if checkins.main_branch(self._repository, once_there_is=name) != main:
            raise OcxError(f"{name} would take the place of {main} as the main branch. Choose another name")
        folders = (
            each for each in self._refs if each.startswith(command.ref + b"/") or command.ref.startswith(each + b"/")
        )
        if other := next(folders, None):
            raise OcxError(f"git cannot have it beside {other.decode(errors='replace')}. Choose another name")
        lines = self._branch(command, name) if kind == "heads" else self._tag(command, name, commit)
        self._refs[command.ref] = command.new
        return lines

    def _commit_of(self, name: str) -> str:
        found = git.run(self._store, "cat-file", "--batch-check=%(objectname)", stdin=f"{name}^{{commit}}\n".encode())
        return "" if b"missing" in found else found.decode().strip()

    def _new_commits(self, tip: str) -> dict[str, list[str]]:
        parents = upstream.parents_of(self._store, tip, "--not", "--all")
        return {commit: above for commit, above in parents.items() if commit not in self._known}

    def _branch(self, command: Command, name: str) -> list[str]:
        # Two check-ins may be one commit, and this branch's own is the one to continue.
        copies_first = sorted(self._served, key=lambda pair: not pair[1].commit)
        self._known |= {commit: each for commit, each in copies_first if git_ids.git_name(each.branch) == name}
        tip = self._known.get(command.old)
        branch = tip.branch if tip and git_ids.git_name(tip.branch) == name else name
        self._check_open(branch)
        if tip and git.run(self._store, "rev-list", "-1", command.old, "--not", command.new):
            raise OcxError("Fossil keeps all history, so OCX takes no forced push. Merge instead, or use a new branch")
        if not (new := self._new_commits(command.new)):
            on = self._known[command.new].branch
            raise OcxError(f"its last commit is on {on} already, and a branch needs one of its own. Commit first")
        if renamed := self._renamed & new.keys():
            raise OcxError(
                f"OCX has commit {min(renamed)[:10]} under another id, as after a shun. Clone from OCX, and "
                "cherry-pick your work there"
            )
        self._check_sizes(command.new)
        batch = Batch(self._repository, self._actor.login)
        converter = Converter(upstream.Upstream(self._store, new), self._known, batch, is_push=True)
        converter.run(dict.fromkeys(new, branch), lambda *_: None)
        leaves.close_passed(batch, [branch], copies={})
        self._known = converter.made
        page = reverse("change-new", args=[self._actor.project.name])
        return [f"Propose {branch}, or open its change:", f"  {public_url()}{page}?{urlencode({'branch': branch})}"]

    def _check_open(self, branch: str) -> None:
        instead = "Push another branch, and propose that"
        if branch.casefold() == checkins.main_branch(self._repository).casefold():
            raise OcxError(f"{branch} is the main branch, which takes only merges. {instead}")
        if handlers().is_gated(self._actor.project, branch):
            raise OcxError(f"{branch} has a gate, and so takes only merges. {instead}")
        if reserved := next(filter(branch.startswith, _RESERVED), None):
            raise OcxError(f"OCX itself uses the names that begin with {reserved}. Choose another")

    def _check_sizes(self, tip: str) -> None:
        listed = git.run(self._store, "rev-list", "--objects", tip, "--not", "--all")
        for line in git.run(self._store, "cat-file", "--batch-check=%(objectsize) %(rest)", stdin=listed).split(b"\n"):
            size, _, path = line.partition(b" ")
            if size.isdigit() and int(size) > commits.LARGEST_FILE:
                raise OcxError(f"{os.fsdecode(path)!r} has over {commits.LARGEST_FILE >> 20} MiB. Commit without it")

    def _tag(self, command: Command, name: str, commit: str) -> list[str]:
        if command.old != NOTHING:
            raise OcxError("the tag exists, and OCX takes no forced push. Choose another name")
        if commit not in self._known:
            raise OcxError("its commit is on no branch here. Push that branch too")
        batch, tags = Batch(self._repository, self._actor.login), kept_tags.read(self._repository, kept_tags.PUSHED)
        tags.pop(name.encode(), None)
        if command.new != commit:
            with objects.opened(self._store) as stored:
                contents = commits.to_keep_of_tag(stored, command.new) or []
            names = batch.add_objects(contents)
            tags[name.encode()] = kept_tags.KeptTag(command.new, commit, names, in_fossil=True)
            batch.flush()
        kept_tags.write(self._repository, kept_tags.PUSHED, tags)
        tag = artifacts.Tag("+", f"sym-{name}", self._known[commit].hash)
        batch.add_tags(tag)
        batch.flush()
        return []


def unpack(received: Path, served: Path, pack: Path) -> None:
    """Git checks every object, as forges have it do."""
    git.prepare(received)
    (received / "objects/info/alternates").write_bytes(bytes(served / "objects") + b"\n")
    if pack.stat().st_size:
        options = ("--stdin", "--fix-thin", "--strict")
        with (
            pack.open("rb") as file,
            git.started(received, "index-pack", *options, stdin=file, stdout=subprocess.DEVNULL) as process,
        ):
            said = process.communicate()[1].decode(errors="replace")
        if process.returncode:
            raise OcxError(f"git finds fault with these commits: {' '.join(said.split())[:400]}")
