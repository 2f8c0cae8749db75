"""Tasks from the main branch's history: a check-in that changed both tests and code is a task with a known answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from core.mirror.models import Checkin, Project
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, checkins
from ocxlib.fossil.artifacts import Tag
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import post_text, protected_files

_LOOK_BACK, _OFFERED, _COMMENTS = 200, 10, 10
_is_test = protected_files.matcher(tuple(protected_files.TESTS), True)
_is_not_code = protected_files.matcher((*protected_files.USUAL, "doc", "docs", "*.md", "*.rst", "*.txt", ".*"), True)


@dataclass(frozen=True)
class Offer:
    checkin: str
    parent: str
    tests: list[str]
    comments: list[str]
    """Of the check-ins that it brought in, the oldest first."""

    @property
    def prompt(self) -> str:
        said = "\n\n".join(map(post_text.as_text, self.comments))
        return f"{said}\n\nThe tests for this are in {post_text.as_text(post_text.listed(self.tests))}. Make them pass."


def offer(project: Project, repository: Repository, name: str) -> Offer | None:
    changed = checkins.changed_paths(repository, name)
    tests = [path for path, is_there in changed.items() if is_there and _is_test(path)]
    if not tests or all(map(_is_not_code, changed)) or not (parent := checkins.parent(repository, name)):
        return None
    brought = checkins.ancestry_beyond(repository, name, parent, -1)[::-1]
    rows = Checkin.objects.filter(artifact__project=project, artifact__hash__in=brought[:_COMMENTS])
    said = dict(rows.values_list("artifact__hash", "comment"))
    # A merge's own comment only names its branch.
    comments = [said[each] for each in brought if each in said and (each != name or len(brought) == 1)]
    return Offer(name, parent, tests, list(dict.fromkeys(comments)))


def offers(project: Project, but: set[str]) -> list[Offer]:
    """The newest first."""

    def every(repository: Repository) -> Iterator[Offer]:
        for name in checkins.latest_on(repository, checkins.main_branch(repository), _LOOK_BACK):
            try:
                if name not in but and (found := offer(project, repository, name)):
                    yield found
            except OcxError:  # it was shunned
                continue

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
