"""`accept` and `rollback` take the same steps: check the target, switch, write `served`, and drain the old release.

The switch is made once `served` is in the outbox. A server that dies before that starts over. One that dies
after it finds the answer there.
"""

from django.db import transaction

from core.accounts import people
from core.mirror import sync
from ocxlib import archives
from ocxlib.errors import OcxError
from ocxlib.protocol import release_messages
from ocxlib.protocol.constants import Kind
from ocxlib.protocol.planner import Refusal
from ocxlib.protocol.release_messages import Accept, Rollback, Served

from . import posts, review
from .host.pool import pool
from .host.spec import Spec
from .kinds import AppKind
from .models import App, Release, Request

_switched: dict[tuple[str, str], tuple[Request, Release]] = {}
"""By project and app: a switch whose `served` the mirror may not have yet."""
_under_way: set[Spec] = set()


def serving(app: App) -> Release | None:
    if recent := _switched.get((app.project_id, app.name)):
        request, release = recent
        if app.requests.filter(hash=request.hash, answer="").exists():
            return release
    return app.current


class HostedApp(AppKind):
    def switch(self, request: Request) -> None:
        app, release = checked_target(request)
        spec = release.spec(app, preview=False)
        _under_way.add(spec)
        try:
            _check_health(spec)
            with transaction.atomic():
                if not posts.is_open(request):
                    return
                _target(request)  # the health check may have taken a while
                posts.answer(request, Served(request=request.hash, app=app.name, release=release.hash))
                _switched[app.project_id, app.name] = request, release
        finally:
            _under_way.discard(spec)
        sync.catch_up(request.project)


def checked_target(request: Request) -> tuple[App, Release]:
    """The release to switch to. Raises Refusal or OcxError if it is not allowed, or does not work as a preview."""
    app, release = _target(request)
    if release.archive:
        with archives.verified(release.project_id, release.archive):
            pass
    if request.kind == Kind.ACCEPT and not app.servings.filter(release=release.hash).exists():
        # A release that fails as a preview must not get to the served app's data.
        _check_health(release.spec(app, preview=True))
        return _target(request)  # the health check may have taken a while
    return app, release


def app_of(request: Request) -> App:
    app = App.named(request.project_id, request.app)
    if not app:
        raise Refusal(f"The page app/{request.app} was removed. An admin must define the app again.")
    return app


def _target(request: Request) -> tuple[App, Release]:
    app = app_of(request)
    if app.inherited(request):
        raise Refusal(f"The page {app.key} was removed after this was asked. Look at the new app, and ask again.")
    if not (app.accepts(request.sender) and app.accepts(people.actor(app.project, request.asker).sender)):
        raise Refusal(f'{request.asker} may not accept {app.name}. An admin can add the login to its "accept".')
    message = (Accept if request.kind == Kind.ACCEPT else Rollback).read(request.fields)
    name = release_messages.target(message, app.history)
    release = app.release_named(name)
    if not release:
        raise Refusal(f"{name[:10]} is no release of {app.name}. Stage one, then accept it.")
    if objection := review.kind_objection(app, release) or release.objection:
        raise Refusal(objection)
    return app, release


def _check_health(spec: Spec) -> None:
    try:
        with pool.using(spec) as instance:
            instance.verify()
    except OcxError as error:
        where = "as a preview" if spec.preview else "with the served app's data and secrets"
        advice = "Nothing was switched. The release's log may say more."
        raise Refusal(f"Release {spec.release[:10]} does not work {where}. {error} {advice}") from error


def keep_serving(apps: list[App]) -> None:
    """Starts each app's current release, restarts a service that died, and retires what is served no more."""
    served = [(app, serving(app)) for app in apps if app.kind.is_hosted]
    current = {release.spec(app, preview=False) for app, release in served if release and release.kind.is_hosted}
    for spec in current:
        pool.ensure_running(spec, keep_running=True)
    pool.retire_unwanted(lambda spec: spec.preview or spec in current or spec in _under_way)
