"""Turn commits into check-ins, and push them in small batches of whole ones, parents first.

`fossil import` ends with a rebuild and a vacuum, which would lock a live project, and needs marks files.
"""

import re
import time
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, datetime

from core.mirror.copier import Progress
from core.mirror.reader import GIT_COMMIT
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, cards
from ocxlib.fossil.artifacts import File, Tag
from ocxlib.fossil.push import push
from ocxlib.fossil.repository import Repository

from . import artifact_escape, branches, history, origin, upstream
from .history import Entry

_BATCH_BYTES, _BATCH_ARTIFACTS = 8 << 20, 400
_LARGEST_FILE = 200 << 20
_TREES = 32
_MODES = {"100755": "x", "120000": "l"}
_REMOVED, _SUBMODULE = "000000", "160000"
_LFS = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n")
_CHECKOUT_DATABASE = re.compile(r"(?i)(?:\A|/)(?:\.fslckout|_FOSSIL_)(?:-journal|-wal|-shm)?\Z")


@dataclass(frozen=True)
class _Tree:
    baseline: str
    """The check-in that lists all of `base`."""
    base: dict[str, File]
    changed: dict[str, File]


class Converter:
    def __init__(self, plan: branches.Plan, repository: Repository, login: str) -> None:
        self._plan, self._repository, self._login = plan, repository, login
        self._made = dict(plan.imported)
        self._manifests = history.Manifests(repository)
        self._trees: OrderedDict[str, _Tree] = OrderedDict()
        self._batch: dict[str, bytes] = {}
        self._checkins: list[str] = []
        self._bytes = 0
        self._notes: dict[str, str] = {}

    def run(self, progress: Progress) -> int:
        """How many commits were new."""
        source = self._plan.upstream
        # Also those below an imported one: a check-in that was shunned must not come back.
        known = set(self._made)
        for commit, parents in reversed(source.parents.items()):
            known.update(parents if commit in known else ())
        new = [commit for commit in source.parents if commit not in known]
        with upstream.objects(source.store) as objects:
            for done, (commit, changes) in enumerate(upstream.changes(source, new), 1):
                self._convert(objects, commit, changes)
                progress("Importing commits", done, len(new))
        self._flush()
        return len(new)

    def _convert(self, objects: upstream.Objects, commit: str, changes: list[upstream.Change]) -> None:
        if gone := [each for each in self._plan.upstream.parents[commit] if each not in self._made]:
            raise OcxError(f"Commit {commit[:10]} follows {gone[0][:10]}, whose check-in was shunned. Import afresh.")
        parents = [self._made[each] for each in self._plan.upstream.parents[commit]]
        tree = self._tree_of(parents[0].hash) if parents else _Tree("", {}, {})
        changed = tree.changed | {file.path: file for file in (self._file(objects, each) for each in changes)}
        changed = {path: file for path, file in changed.items() if file != tree.base.get(path, File(path, ""))}
        # Listing only the differences keeps a big tree's history small. This is about Fossil's own rule.
        is_delta = bool(changed) and len(changed) ** 2 < 3 * len(tree.base) - 9
        files = changed if is_delta else {path: file for path, file in (tree.base | changed).items() if file.hash}
        told, branch = objects.commit(commit), self._plan.branches[commit]
        author, committer = (history.SIGNATURE.fullmatch(each) for each in (told.author, told.committer))
        # Fossil goes by dates to find a tip, so a commit lies after its parents and not in the future.
        claimed = min(int(committer[3]) if committer else 0, time.time())
        seconds = round(max([claimed, *(each.seconds + 0.002 for each in parents)]), 3)
        facts = {GIT_COMMIT: commit, history.AUTHOR: told.author, history.COMMITTER: told.committer}
        tags = [Tag("+", name, "*", value) for name, value in facts.items()]
        # A root cancels trunk, or `fossil rebuild` would miss that tag and move the whole history there.
        above = parents[0].branch if parents else "trunk"
        if begins := above != branch or not parents:
            tags += artifacts.onto_branch(branch, "*", above)
        manifest = artifacts.Checkin(
            date=datetime.fromtimestamp(seconds, UTC),
            user=(author and (author[2] or author[1])) or "unknown",
            comment=told.message.removesuffix("\n") or "(no message)",
            files=tuple(files.values()),
            parents=tuple(each.hash for each in parents),
            baseline=tree.baseline * is_delta,
            tags=tuple(tags),
        ).encode()
        name = self._add(manifest)
        self._checkins.append(name)
        self._made[commit] = Entry(name, seconds, branch, begins, commit)
        self._trees[name] = _Tree(tree.baseline, tree.base, changed) if is_delta else _Tree(name, files, {})
        if len(self._trees) > _TREES:
            self._trees.popitem(last=False)

    def _tree_of(self, name: str) -> _Tree:
        if name in self._trees:
            return self._trees[name]
        if name in self._batch:
            self._flush()
        own, baseline = self._manifests.own_files(name), self._manifests.get(name).baseline
        return _Tree(baseline, self._manifests.own_files(baseline), own) if baseline else _Tree(name, own, {})

    def _file(self, objects: upstream.Objects, change: upstream.Change) -> File:
        """It has no hash if it is removed or left out."""
        # With surrogates, a name that is not UTF-8 cannot be taken for another file's.
        path = change.path.decode(errors="surrogateescape")
        shown = change.path.decode(errors="replace")
        if change.mode == _REMOVED:
            pass
        elif change.mode == _SUBMODULE:
            self._notes[shown] = "A submodule. It is left out."
        elif path != shown or history.NO_PATH.search(path) or _CHECKOUT_DATABASE.search(path):
            self._notes[shown] = "Fossil cannot hold a file of this name. It is left out."
        elif (content := objects.content(change.blob, _LARGEST_FILE)) is None:
            self._notes[shown] = f"It has over {_LARGEST_FILE >> 20} MiB, and is left out."
        else:
            stored = artifact_escape.wrap(content)
            if len(stored) != len(content):
                self._notes[shown] = "It is shaped like a Fossil artifact, so in Fossil it has an extra first line."
            elif _LFS.match(content):
                self._notes[shown] = "An LFS file. Its content is left out, and its pointer is kept."
            return File(path, self._add(stored), _MODES.get(change.mode, ""))
        return File(path, "")

    def _add(self, content: bytes) -> str:
        if self._bytes > _BATCH_BYTES or len(self._batch) >= _BATCH_ARTIFACTS:
            self._flush()
        name = cards.name_of(content)
        if not self._repository.blobs([name]):
            self._batch[name] = content
            self._bytes += len(content)
        return name

    def _flush(self) -> None:
        origin.add_notes(self._repository, self._notes)
        send(self._repository, self._login, list(self._batch.values()))
        if unseen := [each for each in self._repository.blobs(self._checkins) if not (each.indexed or each.shunned)]:
            commit = next(commit for commit, entry in self._made.items() if entry.hash == unseen[0].hash)
            raise OcxError(f"Fossil does not take commit {commit} for a check-in. Please report this as a bug in OCX.")
        self._batch, self._checkins, self._bytes, self._notes = {}, [], 0, {}


def send(repository: Repository, login: str, contents: list[bytes]) -> None:
    """One push is one transaction of Fossil's."""
    if contents:
        push(repository, login, contents, paths.inside("fossil"))
