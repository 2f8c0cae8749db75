"""Push a project's chosen branches and tags to a git remote after each change. It never forces, and never deletes."""

import os
from datetime import datetime, timedelta
from pathlib import Path

from django.utils import timezone
from pydantic import BaseModel

from core.mirror.models import Project
from ocxlib import events, paths
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins, git_ids
from ocxlib.protocol import globs
from releases.host import state_files

from . import exporter, git, remotes, source_guard
from .history import UPSTREAM
from .remotes import Mirroring
from .source_guard import SourceGuard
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
        with source_guard.of(project, store, mirroring.target, state.pushed) as guard:
            wanted = _unpushed(project, store, mirroring, state.pushed, guard)
            if wanted != state.unpushed or state.may_retry:
                state.unpushed, remote = wanted, Remote(project.name, mirroring.target, store, lambda *_: None)
                _send(remote, state, mirroring, guard.withheld(wanted, mirroring.target) if guard and wanted else {})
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
        for word, kind, wanted in (("branch", "heads", mirroring.branches), ("tag", "tags", mirroring.tags))
        for glob in wanted
        if "*" not in glob and not any(globs.matches(ref, [f"refs/{kind}/{glob}"]) for ref in refs)
    ]


def _unpushed(
    project: Project, store: Path, mirroring: Mirroring, pushed: dict[str, str], guard: SourceGuard | None
) -> dict[str, str]:
    chosen = {}
    for exact, to in git.refs(store).items():
        _, kind, name = (ref := exact.decode(errors="replace")).split("/", 2)
        wanted = mirroring.tags if kind == "tags" else mirroring.branches * (not name.startswith(UPSTREAM))
        if pushed.get(ref) != to and os.fsencode(ref) == exact and globs.matches(name, wanted):
            chosen[ref] = to
    chosen = guard.new_among(chosen) if guard else chosen
    with project.open() as repository:
        by_id = {commit: name for name, commit in git_ids.load(repository).items()} if chosen else {}
        return {ref: to for ref, to in chosen.items() if not checkins.is_put_aside(repository, by_id.get(to, ""))}


def _send(remote: Remote, state: State, mirroring: Mirroring, withheld: dict[str, str]) -> None:
    wanted, refused = [each for each in state.unpushed.items() if each[0] not in withheld], dict[str, str]()
    for start in range(0, len(wanted), _REFS_AT_ONCE):
        refused |= remote.push(some := dict(wanted[start : start + _REFS_AT_ONCE]))
        for ref in some.keys() - refused.keys():
            state.pushed[ref] = state.unpushed.pop(ref)
    problems = [f"{ref.split('/', 2)[2]} was not pushed, since {why}." for ref, why in list(withheld.items())[:_NAMED]]
    problems += [f"{len(withheld) - _NAMED:,} more are held back."] * (len(withheld) > _NAMED)
    if refused:
        named = [f"{ref.split('/', 2)[2]} ({why})" for ref, why in list(refused.items())[:_NAMED]]
        more = f" and {len(refused) - _NAMED:,} more" * (len(refused) > _NAMED)
        advice = "See that repository's rules, or choose fewer branches and tags."
        if any(why in _NOT_AHEAD for why in refused.values()):
            advice = "It has work there that OCX lacks, and OCX never forces. Merge that work here, or reset it there."
        problems.insert(0, f"{mirroring.target.address} refused {', '.join(named)}{more}. {advice}")
    if problems:
        raise OcxError(" ".join(problems))
