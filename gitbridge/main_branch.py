"""Which of the source's branches is the main one, and the switch to another."""

from collections.abc import Collection

from core.mirror.handlers import handlers
from core.mirror.models import Project
from ocxlib.fossil import administration, git_ids
from ocxlib.fossil.repository import Repository

from . import origin
from .batch import Batch
from .branches import Plan


class Choice:
    def __init__(self, repository: Repository, heads: Collection[str], head: str) -> None:
        """`head` is the branch that the source's HEAD names. Make it before a first import records its source."""
        self._repository, self._head = repository, head
        # Fossil's setting is `trunk` in any new repository. It is an admin's choice only once an import has set it.
        self._earlier = repository.setting("main-branch") if repository.setting(git_ids.SOURCE) else ""
        self._has_moved = head in heads and head != repository.setting(origin.HEAD)
        choices = (head if self._has_moved else self._earlier, head, "main", "master", "trunk", min(heads))
        self.name = next(name for name in choices if name in heads)

    def apply(self, project: str, plan: Plan, batch: Batch) -> bool:
        """Whether it replaces another. Call it before any check-in moves, so that it is never without its gate."""
        repository, earlier = self._repository, self._earlier
        is_switched = self.name != earlier and (
            self._has_moved or earlier not in map(plan.branch_of, plan.entries.values())
        )
        if is_switched:
            self._switch(project, batch)
        former = "" if (name := repository.setting(origin.EARLIER_MAIN)) in plan.upstream.heads else name
        if former != repository.setting(git_ids.FORMER_MAIN):
            administration.set_setting(repository, git_ids.FORMER_MAIN, former)
        return is_switched and bool(earlier)

    def _switch(self, project: str, batch: Batch) -> None:
        if earlier := self._earlier:
            if gate := handlers().copy_of_gate(Project.objects.get(name=project), earlier, self.name, batch.login):
                batch.add(gate.encode())
                batch.flush()
            administration.set_setting(self._repository, origin.EARLIER_MAIN, earlier)
        administration.set_setting(self._repository, "main-branch", self.name)

    def save_head(self) -> None:
        if self._has_moved:
            administration.set_setting(self._repository, origin.HEAD, self._head)
