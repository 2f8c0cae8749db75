"""The tabs that watch a run. What is rendered once for all of them goes only to those whose rights stand."""

from dataclasses import dataclass

from django.contrib.sessions.models import Session
from django.http import HttpRequest
from django.utils import timezone

from core.accounts import people
from ocxlib.fossil import users

from .models import Run

VIEWER = "ocx.viewer"
"""A stream puts this key in its request. If the view lets it in, it leaves a Viewer there."""


@dataclass
class Viewer:
    run: str
    topics: set[str]
    session: str
    login: str
    rights: object
    """With `needs`, all that the view's decision rested on."""
    needs: frozenset[str]
    offset: int = 0
    seen: tuple[int, str] | None = None


def admit(request: HttpRequest, actor: people.Actor, run: Run, topics: set[str]) -> None:
    if VIEWER in request.META:
        session, rights = request.session.session_key or "", (people.current(actor.login), actor.capabilities)
        request.META[VIEWER] = Viewer(run.key, topics, session, actor.login, rights, run.output_needs)


def still_admitted(run: Run, viewers: list[Viewer]) -> list[bool]:
    """For each, whether its sign-in, account and capabilities are as they were."""
    unexpired = Session.objects.filter(pk__in={each.session for each in viewers}, expire_date__gt=timezone.now())
    sessions = set(unexpired.values_list("pk", flat=True))
    logins = {each.login for each in viewers}
    with people.open_home() as home:
        accounts = {user.login: user for user in users.everyone(home, *logins)}
    with run.project.open() as repository:
        capabilities = users.capabilities_of(repository, *logins)
    return [
        each.session in sessions and each.rights == (accounts.get(each.login), capabilities[each.login])
        for each in viewers
    ]
