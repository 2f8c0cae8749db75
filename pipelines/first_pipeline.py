"""Offer a project with no pipeline a file and a pattern, and put both in place."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count

from core.accounts.people import Actor
from core.mirror import direct_checkins, pages, sync
from core.mirror.models import Project
from ocxlib import archives
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, cards, checkins, git_ids
from ocxlib.protocol import post_text
from ocxlib.protocol.pages import Pattern as PatternPage
from patterns.models import Pattern
from runs import services as runs
from runs.models import Run

from . import detection
from .detection.folder import Folder

PATH = ".ocx/ci.yml"
_WORKFLOWS = (".github/workflows/", ".gitlab-ci.yml")
_LARGEST = 4 << 20


@dataclass(frozen=True)
class Offer:
    branch: str
    checkin: str
    is_from_git: bool
    """A check-in would keep later updates from git off the branch."""
    found: list[str]
    text: str
    is_checked_in: bool
    """The file is the project's own, and only the pattern is missing."""
    has_workflows: bool
    """Of GitHub's or GitLab's, which its owner may expect to have been read."""
    name: str
    settings: PatternPage

    @property
    def settings_text(self) -> str:
        return json.dumps(self.settings.fields(), indent=2)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.branch, self.text, self.name, self.settings_text)).encode()).hexdigest()[:16]


def offer(project: Project) -> Offer:
    """Raises OcxError if there is none."""
    if has := Pattern.objects.filter(project=project, settings__has_key="pipeline").first():
        raise OcxError(f"This project has a pipeline already. Open the pattern {has.name}.")
    with project.open() as repository:
        branch, checkin = checkins.main_branch(repository), checkins.resolve(repository)
        is_from_git = git_ids.IMPORTED in checkins.tags(repository, checkin)
    suggestion, own, has_workflows = _look(project, checkin)
    if not suggestion and own is None:
        raise OcxError(
            f"OCX found no Python, Node, Go, Rust or Make project on {branch}. Check in a file {PATH} of your own, "
            "and come back for its pattern."
        )
    taken = set(Pattern.names(project))
    name = next(each for each in chain(["ci"], (f"ci-{number}" for number in count(2))) if each not in taken)
    limits = {"limits": {"network": suggestion.hosts}} if suggestion and suggestion.hosts else {}
    history = {"history": "git"} if suggestion and suggestion.needs_git else {}
    settings = PatternPage.read({"pipeline": PATH, "on": ["*"], **history, **limits})
    text = suggestion.text if suggestion and own is None else own or ""
    found = suggestion.found if suggestion else []
    return Offer(branch, checkin, is_from_git, found, text, own is not None, has_workflows, name, settings)


@lru_cache(32)
def _look(project: Project, checkin: str) -> tuple[detection.Suggestion | None, str | None, bool]:
    """What its files suggest, its own pipeline file if it has one, and whether it has workflows."""
    with project.open() as repository:
        tree = checkins.tree(repository, checkin)

        def read(path: str) -> bytes:
            file = tree[path]
            with suppress(OcxError):  # it may have been shunned
                if file.mode != "l" and checkins.sizes(repository, [file])[file.hash] <= _LARGEST:
                    return repository.read(file.hash)
            return b""

        top = Folder(frozenset(tree), read)
        own = top.text(PATH) if PATH in tree else None
        return detection.suggest(top), own, any(path.startswith(_WORKFLOWS) for path in tree)


def accept(actor: Actor, digest: str) -> Run:
    """Returns the pipeline's first run. The file goes first: if the rest is cut off, the pattern is still offered."""
    actor.require_admin("set up a pipeline")
    project = actor.project
    sync.catch_up(project)
    if (shown := offer(project)).digest != digest:
        raise OcxError("The project has changed since you looked, so nothing was done. Read the offer again.")
    if not shown.is_checked_in:
        _check_in(actor, shown)
    text = post_text.page(shown.settings, f"Runs the jobs in {PATH} on each new check-in.")
    sync.write(project, pages.next_version(project, PatternPage.prefix + shown.name, actor.login, text))
    return runs.create(actor, shown.name)


def _check_in(actor: Actor, shown: Offer) -> None:
    project, content = actor.project, shown.text.encode()
    with sync.at_rest(project), project.open() as repository:
        if checkins.resolve(repository) != shown.checkin:
            raise OcxError(f"Someone pushed to {shown.branch} just now, so nothing was done. Press the button again.")
        if checkins.leaves(repository, shown.branch) != [shown.checkin]:
            raise OcxError(f"{shown.branch} has forked or is closed, so nothing was done. Merge or reopen it first.")
        files = (*checkins.files(repository, shown.checkin), artifacts.File(PATH, cards.name_of(content)))
        if clash := archives.path_error({file.path for file in files}):
            raise OcxError(f"{PATH} cannot be added, because {clash} would lie inside a file. Rename one of them.")
        date = checkins.date_after(repository, shown.checkin)
        checkin = artifacts.Checkin(
            date=date, user=actor.login, comment="Add a pipeline", files=files, parents=(shown.checkin,)
        )
        direct_checkins.add(project, repository, checkin, [content])
    sync.catch_up(project)
