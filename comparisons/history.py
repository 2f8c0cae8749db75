"""Tasks from the main branch's history: a check-in that changed both tests and code is a task with a known answer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

from core.mirror.models import Checkin, Project
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, checkins
from ocxlib.fossil.artifacts import Tag
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import post_text, protected_files

_LOOK_BACK, _OFFERED, _COMMENTS = 200, 10, 10
_NAMES_A_BRANCH = re.compile(r"(?i)merged?\b.*\s*")
_is_test = protected_files.matcher(tuple(protected_files.TESTS), True)
_is_not_code = protected_files.matcher((*protected_files.USUAL, "doc", "docs", "*.md", "*.rst", "*.txt", ".*"), True)


@dataclass(frozen=True)
class Offer:
    checkin: str
    parent: str
    tests: list[str]
    comments: list[str]
    """Its own, and then those of the other check-ins that it brought in, the oldest first."""
    brought: list[str]

    @property
    def prompt(self) -> str:
        said = "\n\n".join(self.comments)
        tests = post_text.listed([f"`{path}`" for path in self.tests])
        return f"{said}\n\nThe tests for this are in {tests}. Make them pass."


def offer(project: Project, repository: Repository, name: str) -> Offer | None:
    changed = checkins.changed_paths(repository, name)
    tests = [path for path, is_there in changed.items() if is_there and _is_test(path)]
    if not tests or all(map(_is_not_code, changed)) or not (parent := checkins.parent(repository, name)):
        return None
    brought = checkins.ancestry_beyond(repository, name, parent, -1)[::-1]
    rows = Checkin.objects.filter(artifact__project=project, artifact__hash__in=[name, *brought[:_COMMENTS]])
    said = dict(rows.values_list("artifact__hash", "comment"))
    own = said.pop(name, "")
    if len(brought) > 1 and (first_line := _NAMES_A_BRANCH.match(own)):  # a forge puts the change's title below that
        own = own[first_line.end() :]
    comments = [each.strip() for each in (own, *(said.get(each, "") for each in brought))]
    return Offer(name, parent, tests, list(dict.fromkeys(filter(None, comments))), brought)


def offers(project: Project, but: set[str]) -> list[Offer]:
    """The newest first."""

    def every(repository: Repository) -> Iterator[Offer]:
        @cache
        def of(name: str) -> Offer | None:
            try:
                return offer(project, repository, name)
            except OcxError:  # it was shunned
                return None

        # A set of tasks must not count a change twice. So a merge stands for the one task that it brought in, and
        # gives way to several, as after a `git pull`.
        covered, latest = set[str](), list(checkins.latest_on(repository, checkins.main_branch(repository), _LOOK_BACK))
        for name in latest:
            if name not in covered and (found := of(name)):
                inside = filter(of, set(found.brought).intersection(latest) - {name})
                if name in but or len(list(islice(inside, 2))) < 2:
                    covered.update(found.brought)
                    yield from [found] * (name not in but)

    with project.open() as repository:
        return list(islice(every(repository), _OFFERED))


def start(repository: Repository, found: Offer, scripts: list[str], task: str, login: str) -> artifacts.Checkin:
    """The code as it was before, with the check's files as they were after. It is hidden, and starts nothing."""
    covers = protected_files.matcher(tuple(protected_files.by_default(scripts)), True)
    files = [file for file in checkins.files(repository, found.parent) if not covers(file.path)]
    files += [file for file in checkins.files(repository, found.checkin) if covers(file.path)]
    tags = artifacts.onto_branch(f"task/{task}", "*", checkins.branch_of(repository, found.parent))
    return artifacts.Checkin(
        date=checkins.date_after(repository, found.parent),
        user=login,
        comment=f"Add the tests of the task {task}",
        files=tuple(files),
        parents=(found.parent,),
        tags=(*tags, Tag("+", "closed", "*"), Tag("+", "hidden", "*")),
    )
