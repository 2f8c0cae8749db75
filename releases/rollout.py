"""`accept` and `rollback` take the same steps: check the target, have the app host switch, and write `served`.

The app host keeps a record of the switch. So if this process dies on the way, the next one hears the outcome.
"""

from core.accounts import people
from core.mirror import sync
from ocxlib import archives
from ocxlib.errors import Busy, OcxError
from ocxlib.protocol import release_messages
from ocxlib.protocol.constants import Kind
from ocxlib.protocol.planner import Refusal
from ocxlib.protocol.release_messages import Accept, Rollback, Served

from . import desired_state, posts, restoring, review
from .host import client, switch_records
from .host.spec import Spec, Unhealthy
from .kinds import AppKind
from .models import App, Release, Request


class HostedApp(AppKind):
    def switch(self, request: Request) -> None:
        desired_state.refresh(request.project)
        client.call("reconcile")  # while the app host is down the request waits, and no archive is hashed in vain
        begun = _record_of(request)
        spec = begun.spec if begun else desired_state.spec_of(*checked_target(request), preview=False)
        steps = {"migrate": _migrates(request, spec), "restore": request.fields.get("restore")}
        try:
            _see_it_work("switch", spec, request=request.hash, **steps)
        except Refusal:
            if not ((record := _record_of(request)) and record.step == "done"):  # once it is made, it stands
                raise
        posts.answer(request, Served(request=request.hash, app=spec.app, release=spec.release))
        sync.catch_up(request.project)

    def is_switching(self, request: Request) -> bool:
        return bool(_record_of(request))


def _migrates(request: Request, spec: Spec) -> bool:
    if request.kind == Kind.ACCEPT:
        return True
    app = App.named(request.project_id, request.app)
    release = app and app.release_named(spec.release)
    return bool(app and release and restoring.lacks_migration(app, release, request.fields.get("restore") or ""))


def _record_of(request: Request) -> switch_records.Record | None:
    is_switch = request.kind in (Kind.ACCEPT, Kind.ROLLBACK) and not App.schema.name_error(
        request.project_id, request.app
    )
    record = switch_records.load(request.project_id, request.app) if is_switch else None
    return record if record and record.request == request.hash else None


def checked_target(request: Request) -> tuple[App, Release]:
    """The release to switch to. Raises Refusal or OcxError if it is not allowed, or does not work as a preview."""
    app, release = _target(request)
    if release.archive:
        with archives.verified(release.project_id, release.archive):
            pass
    if request.kind == Kind.ACCEPT and not app.servings.filter(release=release.hash).exists():
        # A release that fails as a preview must not get to the served app's data.
        _see_it_work("verify", desired_state.spec_of(app, release, preview=True))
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
    request.project.require_whole()
    return app, release


def _see_it_work(call: str, spec: Spec, **arguments: object) -> None:
    try:
        client.call(call, None, spec=spec, **arguments)
    except Busy:
        raise
    except Unhealthy as error:
        where = "as a preview" if spec.preview else "with the served app's data and secrets"
        log = (
            f"ocx app logs {spec.app_key[1]} --project {spec.app_key[0]}"
            + f" --preview {spec.release[:10]}" * spec.preview
        )
        advice = f"Nothing was switched. Its log may say more: {log}"
        raise Refusal(f"Release {spec.release[:10]} does not work {where}. {error} {advice}") from error
    except OcxError as error:  # no fault of the release, so its log has nothing on it
        raise Refusal(f"{spec.app} was not switched. {error}") from error
