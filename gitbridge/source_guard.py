"""Keep a mirror whose remote is the project's own source from undoing what was done there."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from core.mirror.models import Project
from ocxlib import atomic_files, paths
from ocxlib.fossil import git_ids
from releases.host import state_files

from . import git, kept_tags, origin, remotes
from .sources import Source
from .transport import Remote

_TAGS = "refs/tags/"
_RENAMED = "the source has renamed or deleted it. Merge its new work into the main branch"
_WITHDRAWN = "it has a commit that the source has withdrawn. If the source should have that again, push it with git"


class _Past(BaseModel):
    """It is apart from the mirror's state, which "Push all again" and a new address discard."""

    tips: dict[str, list[str]] = {}
    """Those that each branch has had in the source, but for any that a later one stands on."""
    main_branches: set[str] = set()


@contextmanager
def of(project: Project, store: Path, target: Source, pushed: Mapping[str, str]) -> Iterator["SourceGuard | None"]:
    """None for any other remote. The block adds to `pushed`."""
    with project.open() as repository:
        is_source = target.is_same_repository(repository.setting(git_ids.SOURCE))
    guard = SourceGuard(project, store, pushed) if is_source else None
    try:
        yield guard
    finally:
        if guard:
            guard.remember()


class SourceGuard:
    def __init__(self, project: Project, store: Path, pushed: Mapping[str, str]) -> None:
        self._project, self._store, self._pushed = project, store, pushed
        self._path = remotes.folder_of(project.name) / "source.json"
        self._past = state_files.read(_Past, self._path) or _Past()
        with project.open() as repository:
            tips = origin.tips(repository)
            self._theirs = {f"refs/{git_ids.git_name(name)}": to for name, to in tips.items()}
            self._past.main_branches |= {repository.setting(git_ids.FORMER_MAIN)} - {""}
            self._past.main_branches -= {name.removeprefix("heads/") for name in tips if name.startswith("heads/")}
            self._renamed = {
                _head(name) for name in self._past.main_branches if not origin.is_begun_anew(repository, name)
            }
        self.remember()

    def remember(self) -> None:
        for ref, to in (*self._theirs.items(), *self._pushed.items()):
            if not ref.startswith(_TAGS) and to not in (tips := self._past.tips.get(ref, [])):
                self._past.tips[ref] = [to, *(each for each in tips if not self._is_behind(each, to))]
        paths.write_privately(self._path, self._past.model_dump_json())

    def new_among(self, refs: dict[str, str]) -> dict[str, str]:
        """What came from there does not go back: the source may have withdrawn it since the last update."""
        with self._project.open() as repository:
            their_tags = {(name, tag.id) for name, tag in kept_tags.read(repository, kept_tags.IMPORTED).items()}

        def is_new(ref: str, to: str) -> bool:
            if ref.startswith(_TAGS):
                return to != self._theirs.get(ref) and (ref.removeprefix(_TAGS).encode(), to) not in their_tags
            if ref in self._renamed and not _beyond(self._store, [to], ["HEAD", *self._theirs.values()]):
                return False  # it has no work of its own
            # A branch steps back here when the source drops its last commits, as when it is merged and deleted there.
            return not any(ref in each and self._is_behind(to, each[ref]) for each in (self._theirs, self._pushed))

        return {ref: to for ref, to in refs.items() if is_new(ref, to)}

    def withheld(self, refs: dict[str, str], source: Source) -> dict[str, str]:
        """Those that must not go, each with why and what to do."""
        with self._fetched(source) as store:
            now = {ref.decode(errors="replace"): to for ref, to in git.refs(store).items()}
            gone = _beyond(store, (to for tips in self._past.tips.values() for to in tips), now.values())
            branches = {ref: to for ref, to in refs.items() if not ref.startswith(_TAGS)}
            found = dict.fromkeys(branches.keys() & self._renamed, _RENAMED)
            for ref, to in branches.items():
                theirs = [now[ref]] if ref in now else now.values()
                if ref not in found and self._restores(store, ref, to, theirs, gone):
                    found[ref] = _WITHDRAWN
            kept = [*now.values(), *(to for ref, to in branches.items() if ref not in found)]
            for tag in refs.keys() - branches.keys():
                if (added := _beyond(store, [refs[tag]], kept)) & gone or self._imported_onto(added):
                    found[tag] = _WITHDRAWN
        return dict(sorted(found.items()))

    @contextmanager
    def _fetched(self, source: Source) -> Iterator[Path]:
        """A store with the source's refs of this moment. It borrows the project's objects, so only new ones come."""
        with atomic_files.temporary(git.folder_of(self._project.name), is_folder=True) as store:
            git.prepare(store)
            (store / "objects/info/alternates").write_bytes(bytes(self._store / "objects"))
            Remote(self._project.name, source, store, lambda *_: None).fetch()
            yield store

    def _restores(self, store: Path, ref: str, to: str, now: Collection[str], gone: set[str]) -> bool:
        added, lost = _beyond(store, [to], now), _beyond(store, self._past.tips.get(ref, []), now)
        # An imported commit may have come and gone before the mirror began.
        if added & lost & gone or ref in self._imported_onto(added):
            return True
        # One that the source keeps on another branch may come back by a merge.
        return bool(lost and lost & _beyond(store, [to], now, "--first-parent"))

    def _imported_onto(self, commits: set[str]) -> set[str]:
        with self._project.open() as repository:
            return set(map(_head, git_ids.branches_of_imported(repository, list(commits))))

    def _is_behind(self, commit: str, other: str) -> bool:
        """Or is the same."""
        return commit == other or not _beyond(self._store, [commit], [other], "-1")


def _beyond(store: Path, commits: Iterable[str], others: Iterable[str], *options: str) -> set[str]:
    """These and their ancestors, less the others and theirs. An id that the store lacks is passed over."""
    asked = "".join([*(f"{each}\n" for each in commits), *(f"^{each}\n" for each in set(others))])
    return set(
        git.run(store, "rev-list", "--ignore-missing", *options, "--stdin", stdin=asked.encode()).decode().split()
    )


def _head(branch: str) -> str:
    return f"refs/heads/{git_ids.git_name(branch)}"
