"""Push a project's chosen branches and tags to a git remote after each change. It never forces, and never deletes."""

import os
from collections.abc import Iterable
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

from django.utils import timezone
from pydantic import BaseModel

from core.mirror.models import Project
from ocxlib import events, paths
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins, git_ids
from ocxlib.fossil.repository import Repository
from releases.host import state_files

from . import exporter, git, kept_tags, origin, remotes
from .history import UPSTREAM
from .remotes import Mirroring
from .transport import Remote

_REFS_AT_ONCE, _NAMED = 200, 5
_NOT_AHEAD = ("fetch first", "non-fast-forward", "already exists", "needs force")


class State(BaseModel):
    """If it is lost, all that was chosen is pushed again."""

    address: str
    receipt: int = 0
    pushed: dict[str, str] = {}
    """So a branch that was deleted there comes back only if it moves here."""
    unpushed: dict[str, str] = {}
    unmatched: list[str] = []
    """The chosen names that no branch or tag has, as after a slip in typing."""
    fault: str = ""
    failures: int = 0
    at: datetime | None = None

    @property
    def may_retry(self) -> bool:
        pause = timedelta(minutes=min(2 ** (self.failures - 1), 60))
        return bool(self.fault and self.at and timezone.now() > self.at + pause)


def _path(project: str) -> Path:
    return remotes.folder_of(project) / "mirror.json"


def state_of(project: str, mirroring: Mirroring) -> State:
    found, address = state_files.read(State, _path(project)), mirroring.target.address
    return found if found and found.address == address else State(address=address)


def try_again(project: str) -> None:
    """Its settings have changed."""
    if before := state_files.read(State, _path(project)):
        paths.write_privately(
            _path(project), State(address=before.address, pushed=before.pushed, at=before.at).model_dump_json()
        )


def start_afresh(project: str) -> None:
    _path(project).unlink(missing_ok=True)


def problem(project: str) -> str:
    mirroring = remotes.of(project).mirroring
    return state_of(project, mirroring).fault if mirroring else ""


def is_due(project: Project) -> bool:
    mirroring = remotes.of(project.name).mirroring
    state = mirroring and state_of(project.name, mirroring)
    return bool(state and (state.receipt != project.cursor or state.may_retry))


def push(project: Project) -> None:
    if not (mirroring := remotes.of(project.name).mirroring):
        return
    state = state_of(project.name, mirroring)
    state.receipt = project.cursor
    try:
        store = exporter.refresh(project)
        state.unmatched = _unmatched(store, mirroring)
        wanted = _unpushed(project, store, mirroring, state.pushed)
        if wanted != state.unpushed or state.may_retry:
            state.unpushed = wanted
            withheld = _withheld(project, store, mirroring, wanted)
            _send(Remote(project.name, mirroring.target, store, lambda *_: None), state, mirroring, withheld)
            state.fault, state.failures, state.at = "", 0, timezone.now()
    except OcxError as error:
        state.fault, state.failures, state.at = str(error), state.failures + 1, timezone.now()
    if remotes.of(project.name).mirroring == mirroring:  # or it was changed meanwhile, and is due again
        paths.write_privately(_path(project.name), state.model_dump_json())
    events.publish(events.IMPORTS)


def _unmatched(store: Path, mirroring: Mirroring) -> list[str]:
    """One with a * is often meant for branches or tags that are yet to come."""
    refs = [ref.decode(errors="replace") for ref in git.refs(store)]
    return [
        f"{word} {glob}"
        for word, kind, globs in (("branch", "heads", mirroring.branches), ("tag", "tags", mirroring.tags))
        for glob in globs
        if "*" not in glob and not any(fnmatchcase(ref, f"refs/{kind}/{glob}") for ref in refs)
    ]


def _unpushed(project: Project, store: Path, mirroring: Mirroring, pushed: dict[str, str]) -> dict[str, str]:
    chosen = {}
    for exact, to in git.refs(store).items():
        _, kind, name = (ref := exact.decode(errors="replace")).split("/", 2)
        globs = mirroring.tags if kind == "tags" else mirroring.branches * (not name.startswith(UPSTREAM))
        if pushed.get(ref) != to and os.fsencode(ref) == exact and any(fnmatchcase(name, glob) for glob in globs):
            chosen[ref] = to
    with project.open() as repository:
        if mirroring.target.is_same_repository(repository.setting(git_ids.SOURCE)):
            chosen = _new_to_source(repository, store, chosen, pushed)
        by_id = {commit: name for name, commit in git_ids.load(repository).items()} if chosen else {}
        return {ref: to for ref, to in chosen.items() if not checkins.is_put_aside(repository, by_id.get(to, ""))}


def _new_to_source(repository: Repository, store: Path, refs: dict[str, str], pushed: dict[str, str]) -> dict[str, str]:
    """What came from there does not go back: the source may have withdrawn it since the last update."""
    theirs = _refs_of_source(repository)
    their_tags = {(name, tag.id) for name, tag in kept_tags.read(repository, kept_tags.IMPORTED).items()}
    former_main = _head(origin.former_main(repository))

    def is_new(ref: str, to: str) -> bool:
        if ref.startswith("refs/tags/"):
            return to != theirs.get(ref) and (ref.removeprefix("refs/tags/").encode(), to) not in their_tags
        if ref == former_main and not _beyond(store, to, ["HEAD", *theirs.values()]):  # it has no work of its own
            return False
        # A branch steps back here when the source drops its last commits, as when it is merged and deleted there.
        return not any(_is_behind(store, to, each.get(ref)) for each in (theirs, pushed))

    return {ref: to for ref, to in refs.items() if is_new(ref, to)}


def _withheld(project: Project, store: Path, mirroring: Mirroring, refs: dict[str, str]) -> dict[str, str]:
    """The branches whose work from here would undo what was done in the source, each with why and what to do."""
    with project.open() as repository:
        if not mirroring.target.is_same_repository(repository.setting(git_ids.SOURCE)):
            return {}
        theirs, former_main, found = _refs_of_source(repository), _head(origin.former_main(repository)), {}
        for ref in (ref for ref in refs if ref.startswith("refs/heads/")):
            # A commit that the source has moved to another branch is withdrawn from this one all the same.
            beyond = _beyond(store, refs[ref], [theirs[ref]] if ref in theirs else theirs.values())
            if ref == former_main:
                found[ref] = "the source has renamed or deleted it. Merge its new work into the main branch"
            elif ref in map(_head, git_ids.branches_of_imported(repository, beyond)):
                found[ref] = (
                    "it has a commit that the source has withdrawn. If the source should have that again, push the "
                    "branch there with git"
                )
        return found


def _head(branch: str) -> str:
    return f"refs/heads/{git_ids.git_name(branch)}"


def _refs_of_source(repository: Repository) -> dict[str, str]:
    return {f"refs/{git_ids.git_name(name)}": to for name, to in origin.tips(repository).items()}


def _beyond(store: Path, commit: str, others: Iterable[str]) -> list[str]:
    """A commit and its ancestors, less the others and theirs."""
    asked = "".join([f"{commit}\n", *(f"^{each}\n" for each in set(others))])
    return git.run(store, "rev-list", "--ignore-missing", "--stdin", stdin=asked.encode()).decode().split()


def _is_behind(store: Path, commit: str, other: str | None) -> bool:
    """Or is the same."""
    return commit == other or bool(
        other and not git.run(store, "rev-list", "-1", "--ignore-missing", commit, "--not", other)
    )


def _send(remote: Remote, state: State, mirroring: Mirroring, withheld: dict[str, str]) -> None:
    wanted, refused = [each for each in state.unpushed.items() if each[0] not in withheld], dict[str, str]()
    for start in range(0, len(wanted), _REFS_AT_ONCE):
        refused |= remote.push(some := dict(wanted[start : start + _REFS_AT_ONCE]))
        for ref in some.keys() - refused.keys():
            state.pushed[ref] = state.unpushed.pop(ref)
    if refused:
        named = [f"{ref.split('/', 2)[2]} ({why})" for ref, why in list(refused.items())[:_NAMED]]
        more = f" and {len(refused) - _NAMED:,} more" * (len(refused) > _NAMED)
        advice = "See that repository's rules, or choose fewer branches and tags."
        if any(why in _NOT_AHEAD for why in refused.values()):
            advice = "It has work there that OCX lacks, and OCX never forces. Merge that work here, or reset it there."
        raise OcxError(f"{mirroring.target.address} refused {', '.join(named)}{more}. {advice}")
    if withheld:
        ref, why = next(iter(withheld.items()))
        raise OcxError(f"{ref.removeprefix('refs/heads/')} was not pushed, since {why}.")
