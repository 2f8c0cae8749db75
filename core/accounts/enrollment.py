"""Create a Fossil user with a role."""

from core.mirror.models import Project
from ocxlib.errors import OcxError
from ocxlib.fossil import administration, users
from ocxlib.protocol.constants import AGENT_PREFIX, NODE_PREFIX, SERVER

from .models import Token

# Capabilities and not categories, which grant no forum right in a repository with Fossil's defaults.
ROLES = {"reader": "2ghjoprz", "developer": "4Cbcghijknoprtwz", "admin": "a"}
_BARE = "p"


def enrol(project: Project, login: str, role: str, password: str) -> bool:
    """Whether the person is new to OCX. Otherwise they keep their password for the dashboard."""
    plain, home = login.casefold(), Project.attached()[0]
    if plain in (SERVER, *users.CATEGORIES) or plain.startswith((NODE_PREFIX, AGENT_PREFIX)):
        raise OcxError("Fossil or OCX needs that login for itself. Choose another.")
    if not login.isprintable() or any(each.isspace() or each in "/:%" for each in login):
        raise OcxError("A login must fit into an address: no spaces, slashes, colons or percent signs. Choose another.")
    with project.open() as repository, home.open() as at_home:
        there, known = (
            next((user.login for user in users.everyone(each) if user.login.casefold() == plain), "")
            for each in (repository, at_home)
        )
        if there or known not in ("", login):
            raise OcxError(f"There is a user {there or known} already. Change them in Fossil, or choose another login.")
        administration.set_user(repository, login, ROLES[role], password)
        if not known and project != home:
            administration.set_user(at_home, login, _BARE, password)
    if not known:
        Token.objects.filter(login=login).delete()  # those of someone who had this login before
    return not known
