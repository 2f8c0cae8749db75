"""Answer a `reject`. It takes its turn among the app's switches, so it cannot overtake an accept."""

from core.accounts import people
from ocxlib.protocol.planner import Refusal
from ocxlib.protocol.release_messages import Reject, Rejected

from . import posts
from .models import App, Request


def answer(request: Request, app: App) -> None:
    """Raises Refusal to have it declined."""
    if not (app.accepts(request.sender) and app.accepts(people.actor(app.project, request.asker).sender)):
        raise Refusal(f'{request.asker} may not reject {app.name}. An admin can add the login to its "accept".')
    name = Reject.read(request.fields).release
    release = app.releases.filter(hash=name).first()
    if not release:
        raise Refusal(f"{name[:10]} is no staged release of {app.name}, so it cannot be rejected.")
    if release == app.current:
        raise Refusal(f"Release {name[:10]} is served now. Roll back or accept another first, then reject it.")
    if earlier := release.rejection:
        raise Refusal(f"{earlier.person or 'Someone'} has already rejected release {name[:10]}.")
    posts.answer(request, Rejected(request=request.hash, app=app.name, release=name))
