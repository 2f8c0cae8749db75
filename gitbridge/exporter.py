"""Keep a bare git repository level with a project's public check-ins.

A commit follows from its check-in alone, so one that is made again, as after a restore, has the same id.
`fossil git export` would keep serving what was shunned or made private after it was exported.
"""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from core.mirror.models import Project
from ocxlib import paths
from ocxlib.fossil import artifacts, checkins, git_ids
from ocxlib.fossil.cards import NotAnArtifact
from ocxlib.fossil.repository import Missing, Repository

from . import artifact_escape, commits, git, history, kept_tags, objects, origin, ref_names, trees
from .history import Entry

_MOST_PACKS = 30


def refresh(project: Project) -> Path:
    store = git.folder_of(project.name) / "served.git"
    stamp_file = store / "ocx-stamp"
    with paths.turn(f"{project.name}.export", 3600), project.open() as repository:
        hidden, receipt = hidden_in(repository), repository.last_receipt()
        basis, stamp = stamp_of(repository, hidden)
        before = ""
        with suppress(FileNotFoundError):
            if (before := stamp_file.read_text()) in (stamp, f"{stamp} {receipt}") and git_ids.path(
                repository
            ).exists():
                return store
        public = {name: entry for name, entry in history.entries(repository).items() if name not in hidden}
        ids = git_ids.load(repository)
        # Git hands out any object that is asked for by id, so what is hidden now must leave the store.
        if is_fresh := not (before.startswith(basis) and ids and ids.keys() <= public.keys()):
            stamp_file.unlink(missing_ok=True)
            shutil.rmtree(store, ignore_errors=True)
            ids = {}
        git.prepare(store)
        with objects.opened(store) as stored:
            export = _Export(repository, stored, hidden, ids, any(each.kept for each in public.values()))
            for entry in public.values():
                export.add(entry)
            served = [entry for entry in public.values() if entry.hash in ids]
            head, named = ref_names.refs(repository, checkins.main_branch(repository), served, hidden)
            refs = export.with_kept_tags({ref.encode(): ids[to] for ref, to in named.items()})
            stored.flush()
        git_ids.save(repository, ids)
        git.write_refs(store, head, refs)
        if is_fresh or len(list(store.glob("objects/pack/*.pack"))) > _MOST_PACKS:
            git.run(store, "repack", "-a", "-d", "-n", "--keep-unreachable", "--quiet", *["-f"] * is_fresh)
        # A file that a check-in lacks may come with any receipt.
        paths.write_privately(stamp_file, stamp if len(served) == len(public) else f"{stamp} {receipt}")
    return store


def stamp_of(repository: Repository, hidden: set[str]) -> tuple[str, str]:
    """Digests of what the ids rest on, and of that and what the refs rest on. A post changes neither."""

    def digest(*facts: object) -> str:
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    basis = digest(repository.project_code, sorted(hidden), repository.setting(origin.EXACT_SINCE))
    sql = """SELECT n, (SELECT uuid FROM blob WHERE rid = last)
             FROM (SELECT count(*) AS n, max(objid) AS last FROM event WHERE type IN ('ci', 'g'))"""
    settings = map(repository.setting, ("main-branch", kept_tags.IMPORTED, kept_tags.PUSHED))
    return basis, f"{basis} {digest(repository.query(sql), *settings, ref_names.REVISION)}"


def hidden_in(repository: Repository) -> set[str]:
    """Held posts are private too, but come and go, and are nothing to git."""
    sql = """SELECT (SELECT uuid FROM blob WHERE rid = p.rid) FROM private p
             WHERE EXISTS (SELECT 1 FROM event WHERE objid = p.rid AND type IN ('ci', 'g'))
               OR EXISTS (SELECT 1 FROM mlink WHERE fid = p.rid) OR EXISTS (SELECT 1 FROM plink WHERE pid = p.rid)"""
    return repository.shunned() | {name for (name,) in repository.query(sql) if name}


class _Export:
    def __init__(
        self, repository: Repository, stored: objects.Objects, hidden: set[str], ids: dict[str, str], has_kept: bool
    ) -> None:
        """It adds to `ids`."""
        self._repository, self._objects, self._hidden, self._ids = repository, stored, hidden, ids
        self._manifests, self._has_kept = history.Manifests(repository), has_kept

    def add(self, entry: Entry) -> None:
        """It does nothing while a parent or a file has yet to arrive."""
        if entry.hash in self._ids:
            return
        try:
            checkin = self._manifests.get(entry.hash)
            parents = [each for each in dict.fromkeys(checkin.parents) if each not in self._hidden]
            if not all(each in self._ids for each in parents):
                return
            differences = self._manifests.differences(parents[0] if parents else None, entry.hash)
        except (Missing, NotAnArtifact):
            return
        removed, added = (sorted(filter(self._is_shown, each)) for each in differences)
        if len(self._repository.blobs(wanted := {file.hash for file in added})) < len(wanted):
            return
        edits: dict[bytes, trees.Node | None] = dict.fromkeys(file.path.encode() for file in removed)
        for file in added:
            blob = self._objects.add("blob", self._content(file.hash))
            edits[file.path.encode()] = trees.Node(trees.MODES[file.plain_mode], blob)
            if self._objects.is_full:
                self._objects.flush()
        tree = trees.edited(self._objects, self._tree_of(parents[0] if parents else None), edits)
        self._ids[entry.hash] = self._commit(entry, checkin, tree, parents)
        if self._objects.is_full:
            self._objects.flush()

    def _commit(self, entry: Entry, checkin: artifacts.Checkin, tree: str, parents: list[str]) -> str:
        above, commit = [self._ids[each] for each in parents], entry.commit or entry.pushed
        if (kept := self._kept(entry.kept.split())) and commits.restore(self._objects, commit, kept, tree, above):
            return commit
        tree = commits.nearest_tree(self._objects, commit, kept, tree)
        for merged in parents[1:] if self._has_kept and not commit else ():
            # Fossil has merged the files. What the branch did to submodules and the like must come along.
            if commits.beside_files(self._objects.read, tree, theirs := self._tree_of(merged)):
                base = self._tree_of(checkins.common_ancestor(self._repository, parents[0], merged))
                tree = trees.edited(self._objects, tree, commits.beside_files(self._objects.read, base, theirs))
        return self._objects.add("commit", commits.plain(checkin, tree, above))

    def with_kept_tags(self, refs: dict[bytes, str]) -> dict[bytes, str]:
        served, exact = {"", *self._ids.values()}, {}
        for setting in (kept_tags.PUSHED, kept_tags.IMPORTED):
            for name, tag in kept_tags.read(self._repository, setting).items():
                ref = b"refs/tags/" + name
                stands = refs.get(ref) == tag.commit if tag.in_fossil else ref not in refs and tag.commit in served
                if stands and (self._objects.find(tag.id) or self._add_tag(tag)):
                    exact[ref] = tag.id
        return refs | exact

    def _add_tag(self, tag: kept_tags.KeptTag) -> bool:
        contents = self._kept(tag.objects)
        kept = commits.by_id(contents) if len(contents) == len(tag.objects) else {}
        wanted = [tag.id]
        while wanted and kept:
            if found := kept.get(wanted.pop()):
                self._objects.add(*found)
                wanted += trees.named_in(*found)
        return bool(kept)

    def _kept(self, names: list[str]) -> list[bytes]:
        blobs = self._repository.blobs(names) if names else []
        return [self._content(blob.hash) for blob in blobs if blob.hash not in self._hidden]

    def _content(self, name: str) -> bytes:
        return artifact_escape.unwrap(self._repository.read(name))

    def _tree_of(self, checkin: str | None) -> str:
        return self._objects.tree_of(self._ids[checkin]) if checkin and checkin in self._ids else trees.EMPTY

    def _is_shown(self, file: artifacts.File) -> bool:
        return file.hash not in self._hidden and history.is_path(file.path)
