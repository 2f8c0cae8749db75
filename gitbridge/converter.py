"""Turn commits into check-ins, and push them in small batches of whole ones, parents first.

`fossil import` ends with a rebuild and a vacuum, which would lock a live project, and needs marks files.
"""

import re
import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from core.mirror.copier import Progress
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, git_ids, renames
from ocxlib.fossil.artifacts import File, Tag
from runs import rename_detection

from . import artifact_escape, commits, history, objects, trees, upstream
from .batch import Batch
from .history import Entry

NEW_IDS = "In git, the commit and those after it get new ids."
_TREES = 32
_LFS = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n")


@dataclass(frozen=True)
class _Tree:
    baseline: str
    """The check-in that lists all of `base`."""
    base: dict[str, File]
    changed: dict[str, File]

    def get(self, path: str) -> File | None:
        file = self.changed.get(path) or self.base.get(path)
        return file if file and file.hash else None


class Converter:
    def __init__(
        self, source: upstream.Upstream, known: Mapping[str, Entry], batch: Batch, *, is_push: bool = False
    ) -> None:
        """`known` has the check-in of each commit that needs none. A push is its sender's own work, and no history."""
        self._source, self._batch, self._is_push = source, batch, is_push
        self.made = dict(known)
        self._manifests = history.Manifests(batch.repository)
        self._trees: OrderedDict[str, _Tree] = OrderedDict()
        self._old_paths = renames.old_paths(batch.repository)

    def run(self, branches: Mapping[str, str], progress: Progress) -> None:
        """Takes the branch of each commit to convert, parents first."""
        with objects.opened(self._source.store) as stored:
            for done, (commit, changes) in enumerate(upstream.changes(self._source, list(branches)), 1):
                self._convert(stored, commit, changes, branches[commit])
                progress("Importing commits", done, len(branches))
        self._batch.flush()

    def _convert(self, stored: objects.Objects, commit: str, changes: list[trees.Difference], branch: str) -> None:
        above = self._source.parents[commit]
        if gone := [each for each in above if each not in self.made]:
            raise OcxError(
                f"Commit {commit[:10]} follows {gone[0][:10]}, whose check-in was shunned. Import it as a new project."
            )
        parents = [self.made[each] for each in above]
        tree = self._tree_of(parents[0].hash) if parents else _Tree("", {}, {})
        edited = {self._file(stored, each): each for each in changes}
        changed = tree.changed | {file.path: file for file in edited}
        changed = {path: file for path, file in changed.items() if file != tree.base.get(path, File(path, ""))}
        # Listing only the differences keeps a big tree's history small. This is about Fossil's own rule.
        is_delta = bool(changed) and len(changed) ** 2 < 3 * len(tree.base) - 9
        files = changed if is_delta else {path: file for path, file in (tree.base | changed).items() if file.hash}
        after = _Tree(tree.baseline, tree.base, changed)
        moved = self._merged_renames(parents, edited, after) if parents[1:] else _renames(stored, tree, edited)
        self._old_paths.update(moved.values())
        # One that gets its old name back is as the baseline has it, and only its own card can tell of the rename.
        listed = files | {path: file for path in moved if (file := after.get(path))}
        told = upstream.describe(stored.read(commit))
        author, committer = (history.SIGNATURE.fullmatch(each) for each in (told.author, told.committer))
        # Fossil goes by dates to find a tip, so a commit lies after its parents and not in the future.
        claimed = min(int(committer[3]) if committer else 0, time.time())
        if original := self.made.get(commit):  # what git builds on a copy must also lie after its original
            claimed = original.seconds - 0.001
        seconds = round(max([claimed, *(each.seconds + 0.002 for each in parents)]), 3)
        facts = {git_ids.PUSHED if self._is_push else git_ids.IMPORTED: commit}
        facts |= {history.AUTHOR: told.author, history.COMMITTER: told.committer}
        tags = [Tag("+", name, "*", value) for name, value in facts.items()]
        # A root cancels trunk, or `fossil rebuild` would miss that tag and move the whole history there.
        before = parents[0].branch if parents else "trunk"
        if begins := before != branch or not parents:
            tags += artifacts.onto_branch(branch, "*", before)
        checkin = artifacts.Checkin(
            date=datetime.fromtimestamp(seconds, UTC),
            user=self._batch.login if self._is_push else (author and (author[2] or author[1])) or "unknown",
            comment=(told.message.removesuffix("\n") or "(no message)") + _unseen(changes) * self._is_push,
            files=tuple(listed.values()),
            renames=moved,
            parents=tuple(dict.fromkeys(each.hash for each in parents)),
            baseline=tree.baseline * is_delta,
            tags=tuple(tags),
        )
        if kept := keep(self._batch, stored, commit, above, changes, checkin):
            checkin = replace(checkin, tags=(*tags, Tag("+", history.KEPT, "*", kept)))
        name = self._batch.add(checkin.encode(), commit)
        self.made[commit] = Entry(name, seconds, branch, begins, commit)
        self._trees[name] = after if is_delta else _Tree(name, files, {})
        if len(self._trees) > _TREES:
            self._trees.popitem(last=False)

    def _merged_renames(self, parents: Sequence[Entry], edited: Iterable[File], result: _Tree) -> dict[str, str]:
        """Those that the merged lines recorded. A guess could contradict them, and a later merge would mix files up."""
        moved: dict[str, str] = {}
        if any(file.path in self._old_paths for file in edited):  # which is rare, and spares the rest a push each
            self._batch.flush()
            paths = {path for path, file in (result.base | result.changed).items() if file.hash}
            for other in parents[1:]:
                brought = renames.brought_by(self._batch.repository, parents[0].hash, other.hash, paths)
                moved |= {new: old for new, old in brought.items() if old not in moved.values()}
        return moved

    def _tree_of(self, name: str) -> _Tree:
        if name in self._trees:
            return self._trees[name]
        if name in self._batch:
            self._batch.flush()
        own, baseline = self._manifests.own_files(name), self._manifests.get(name).baseline
        return _Tree(baseline, self._manifests.own_files(baseline), own) if baseline else _Tree(name, own, {})

    def _file(self, stored: objects.Objects, change: trees.Difference) -> File:
        """It has no hash if it is removed or left out."""
        # With surrogates, a name that is not UTF-8 cannot be taken for another file's.
        path, node = change.path.decode(errors="surrogateescape"), change.new
        shown, notes = change.path.decode(errors="replace"), self._batch.notes
        if not node:
            pass
        elif node.kind == trees.SUBMODULE:
            notes[shown] = "A submodule. Git gets it back, and Fossil's checkouts lack it."
        elif not trees.fossil_holds(change.path, node):
            notes[shown] = "Fossil's checkouts can have no file of this name. Git gets it back."
        elif not (found := stored.find(node.id, commits.LARGEST_FILE)):
            notes[shown] = f"It has over {commits.LARGEST_FILE >> 20} MiB, and is left out. {NEW_IDS}"
        else:
            content = artifact_escape.wrap(found[1])
            if len(content) != len(found[1]):
                notes[shown] = "It is shaped like a Fossil artifact, so in Fossil it has an extra first line."
            elif _LFS.match(content):
                notes[shown] = "An LFS file. Its content is left out, and its pointer is kept."
            return File(path, self._batch.add(content), node.kind)
        return File(path, "")


def _renames(stored: objects.Objects, parent: _Tree, edited: Mapping[File, trees.Difference]) -> dict[str, str]:
    """Git records none, and Fossil's diffs and merges follow only those that are recorded."""
    before = {old: change.old.id for file, change in edited.items() if change.old and (old := parent.get(file.path))}
    after = {file: change.new.id for file, change in edited.items() if change.new and file.hash}
    ids = before | after
    return rename_detection.find(
        {file.path: file for file in before}, {file.path: file for file in after}, lambda file: stored.read(ids[file])
    )


def keep(
    batch: Batch,
    stored: objects.Objects,
    commit: str,
    parents: Sequence[str],
    changes: list[trees.Difference],
    checkin: artifacts.Checkin,
) -> str:
    """Stores what the commit's id needs beside this check-in, and returns the value of the tag that names it."""
    if (contents := commits.to_keep(stored, commit, parents, changes, checkin)) is None:
        batch.notes[commit[:10]] = f"This commit has a malformed folder, or a file that is too large. {NEW_IDS}"
    return " ".join(batch.add_objects(contents or ()))


def _unseen(changes: list[trees.Difference]) -> str:
    """For the comment, since a reviewer finds none of this in the diff."""
    lines = []
    for path, old, new in changes:
        if any(node and not trees.fossil_holds(path, node) for node in (old, new)):
            lines.append(f"{path.decode(errors='replace')}: {f'now {new.id}' if new else 'removed'}")
    return "\n".join(["\n\nIn git, it also changes what Fossil does not show:", *lines]) if lines else ""
