"""One run's use of its `cache`: which one that is, and moving its paths into and out of the workspace."""

import glob
import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from ocxlib.protocol.caches import HOME, Cache
from ocxlib.protocol.planner import Plan
from ocxlib.protocol.strict_json import storable
from ocxlib.sandbox import temp_workspace
from ocxlib.sandbox.masking import Mask
from ocxlib.sandbox.workspace import Workspace, container_uid

from . import cache_store, kept_files


class RunCache:
    def __init__(self, workspace: Workspace, plan: Plan, project: str) -> None:
        self._workspace, self._plan, self._project = workspace, plan, project
        self._key = ""
        self._read: cache_store.Entry | None = None
        self.paths: list[str] = []
        """Those that are cached in this run."""

    def restore(self, secrets: Mapping[str, str]) -> str:
        """Call it once the workspace has its checkout and its toolchain. Returns lines for the log."""
        if not (cache := self._plan.cache) or not cache_store.room():
            return ""
        obstacles = {path: self._obstacle(path) for path in sorted(cache.paths)}
        lines = [f'"{path}" is not cached, because {why}.' for path, why in obstacles.items() if why]
        self.paths = [path for path, why in obstacles.items() if not why]
        if self.paths:
            self._key, unmatched = self._key_of(cache, secrets)
            if unmatched:  # so it may lack the very file that a step reads
                lines.append(f'No file matches {kept_files.listed(unmatched, Mask([]))} in "key". No step is skipped.')
            lines.append(self._fetch())
            self._workspace.has_cache = bool(self._read) and not (unmatched or any(obstacles.values()))
        return "".join(f"[ocx] {storable(line)}\n" for line in lines)

    def _place(self, path: str) -> tuple[Path, str]:
        top = self._workspace.home if path.startswith(HOME) else self._workspace.src
        return top, path.removeprefix(HOME)

    def _obstacle(self, path: str) -> str:
        top, name = self._place(path)
        if top == self._workspace.home:
            if self._plan.homes:
                return "the pattern's home keeps it"
            if any(f"{a}/".startswith(f"{b}/") for file in self._plan.files for a, b in ((file, name), (name, file))):
                return 'the pattern\'s "files" has a file there'
        elif os.path.lexists(top / name) or not _is_direct(top, name):
            return "the checkout has a file there"
        return ""

    def _key_of(self, cache: Cache, secrets: Mapping[str, str]) -> tuple[str, list[str]]:
        """With the secrets in it, only a run that has the same ones reads what was made with them."""
        plan, toolchain = self._plan, self._workspace.toolchain
        files, _, unmatched = kept_files.matching(self._workspace, cache.key)
        names = self._with_linked_folders([file.name for file in files])
        parts = [
            [self._project, plan.pattern, plan.job and plan.job.name, self.paths],
            [plan.image, toolchain and toolchain.solution.decode(), container_uid()],
            [sorted(secrets.items()), plan.homes],
            [(name, self._digest(name)) for name in names],
        ]
        if plan.job and (skippable := [step.run for step in plan.job.steps if step.skip_if_cached]):
            parts.append([skippable, sorted(plan.env.items())])  # a change to them must not be skipped
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:40], unmatched

    def _with_linked_folders(self, names: list[str]) -> list[str]:
        """A link to a folder of the checkout brings that folder's files, as the folder's own name would."""
        src, found = self._workspace.src, dict[str, None]()
        while new := [name for name in names if name not in found]:
            found |= dict.fromkeys(new)
            ends = {Path(os.path.realpath(src / name)) for name in new if (src / name).is_symlink()}
            folders = [end for end in ends if end.is_relative_to(src) and os.path.isdir(end)]  # noqa: PTH112
            globs = [f"./{glob.escape(str(folder.relative_to(src)))}" for folder in folders]
            names = [file.name for file in kept_files.matching(self._workspace, globs)[0]]
        return list(found)

    def _digest(self, name: str) -> str:
        """A link counts as the file that it leads to, if that is in the checkout."""
        path = Path(os.path.realpath(self._workspace.src / name))
        if not (path.is_relative_to(self._workspace.src) and os.path.isfile(path)):  # noqa: PTH113 (a name too long)
            return str((self._workspace.src / name).readlink())
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _fetch(self) -> str:
        access = self._plan.cache_access
        with temp_workspace.workspace() as fetched:
            self._read = cache_store.fetch(self._key, access.scopes, fetched)
            for number, path in enumerate(self.paths):
                if os.path.lexists(source := fetched.src / str(number)):
                    top, name = self._place(path)
                    self._workspace.make_parents(top, name)
                    source.rename(top / name)
        found = f"The cache of {self._read.scope} was restored." if self._read else "The cache is empty."
        return found + " This run does not save it." * (not access.writes)

    def finish(self, *, succeeded: bool) -> str:
        """Call it once the container is gone and its files have been read. Returns a note if it should have saved."""
        access = self._plan.cache_access
        if not (self._read or (self.paths and succeeded and access.writes)):
            return ""
        try:
            with ExitStack() as cleanup:
                used = cleanup.enter_context(temp_workspace.workspace())
                self._move_to(used)  # also if it is not saved, so that removing it does not hold up the report
                written, note = self._to_save(used, access.scopes[0]) if succeeded and access.writes else (None, "")
                cache_store.settle(self._key, used, cleanup.pop_all(), self._read, written)
        except OSError as error:
            return f"The cache was not saved: {error.strerror}. Check the node's disk."
        return note

    def _move_to(self, used: Workspace) -> None:
        if not container_uid():
            self._workspace.unlock()
        for number, path in enumerate(self.paths):
            top, name = self._place(path)
            with suppress(FileNotFoundError):
                if _is_direct(top, name):
                    (top / name).rename(used.src / str(number))

    def _to_save(self, used: Workspace, scope: str) -> tuple[cache_store.Entry | None, str]:
        contents = cache_store.contents_of(used.src)
        # Half, so that a run has room beside its cache, and the node for the archive and the spare.
        limits = {'"limits.disk_mb"': self._plan.limits.disk_mb << 20, "the node's OCX_CACHE_MB": cache_store.room()}
        passed = [name for name, most in limits.items() if 2 * contents.size > most]
        if passed or not contents.size:
            cache_store.drop(self._key, scope)  # one that only grows then begins afresh
            if not passed:
                return None, f"Nothing was cached, because there is no {kept_files.listed(self.paths, Mask([]))}."
            return None, (
                f"The cache was not saved, because its {contents.size >> 20:,} MiB are over half of {passed[0]}. "
                "Cache less, or raise that."
            )
        if self._read and self._read.scope != scope and self._read.contents == contents:
            return None, ""  # a branch needs no copy of the main branch's
        return cache_store.Entry(self._key, scope, contents), ""


def _is_direct(top: Path, name: str) -> bool:
    """Whether no link or file is in the way. A check-in or a program may point a link anywhere on the host."""
    parents = [top / parent for parent in reversed(Path(name).parents[:-1])]
    return not any(os.path.islink(each) or os.path.isfile(each) for each in parents)  # noqa: PTH113, PTH114
