"""Who calls a tool, and what their token confines them to."""

from dataclasses import dataclass, field, replace

from core.mirror import sync
from core.mirror.models import Project, Rebuilding
from ocxlib import checkout_projects, checkouts, site
from ocxlib.errors import NotAllowed, NotFound
from ocxlib.protocol.constants import Role, plain_name

from . import people
from .people import Actor, Clearance


@dataclass(frozen=True)
class Caller:
    login: str
    read_only: bool = False
    project: str = ""
    """The only one, if any."""
    clearance: Clearance = field(default_factory=Clearance)
    checkout: str = ""
    """What they call from, as `checkouts.here` names it. Its project is the default."""

    def actors(self) -> list[Actor]:
        """One for each project that the caller has any right in."""
        projects = [each for each in Project.readable() if self.project in ("", each.name)]
        return [actor for project in projects if (actor := people.actor(project, self.login)).capabilities]

    def _checkouts_project(self) -> str:
        if not self.checkout:
            return ""
        yours = [each.project.name for each in self.actors()]
        if (name := checkout_projects.name_of(self.checkout)) in yours:
            return name
        if not name and self.checkout.startswith(checkouts.GIT):  # other servers have such addresses too
            return ""
        raise NotFound(
            "This folder is a checkout of no project that you may see here. "
            f"Change the folder, or add --project with one of yours: {', '.join(yours) or 'none'}."
        )

    def _project_with_role(self) -> str:
        """The first, for someone who has none in the home project."""
        if not (account := people.current(self.login)) or account.capabilities != people.NO_ROLE:
            return ""
        others = (each for each in self.actors() if each.project.name != site.load().projects[0].name)
        return next((each.project.name for each in others if each.sender.role != Role.STRANGER), "")

    def require_open(self, project: str) -> None:
        if self.project not in ("", project):
            raise NotAllowed(f"This token or address is only for the project {self.project}. Leave the project out.")

    def actor(self, project: str = "", *, writing: bool = False) -> Actor:
        name = plain_name(project) or self._checkouts_project() or self.project or self._project_with_role()
        if writing and self.read_only:
            raise NotAllowed("This token is read-only. Make another under Settings in the dashboard.")
        self.require_open(name)
        found = Project.named(name)
        actor = people.actor(found, self.login) if found else None
        if not actor or not actor.capabilities:
            names = ", ".join(each.project.name for each in self.actors()) or "none"
            raise NotFound(f'There is no project "{name[:80]}" that you may see. Yours are: {names}.')
        sync.await_mirror(actor.project)
        if not actor.project.ready:
            raise Rebuilding(actor.project.name)
        return replace(actor, clearance=self.clearance)
