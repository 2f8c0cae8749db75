"""What a person can do with releases. Each verb checks the person's rights, then writes a message in their name."""

import time
from typing import Any

from core.accounts.people import Actor
from core.mirror import sync
from core.mirror.lookup import app_in, as_url, by_prefix, page_name
from ocxlib.errors import Busy, NotAllowed, NotFound, OcxError
from ocxlib.protocol import post_text
from ocxlib.protocol.constants import BLOCK_BYTES, INSTALLED, plain_name
from ocxlib.protocol.release_messages import Accept, Asking, Exec, Reject, Rollback, Stage
from ocxlib.protocol.schemas import Invalid
from ocxlib.protocol.strict_json import cleaned

from . import posts, restoring, runtime
from .forms import AppForm
from .models import App, Release, Request

LONGEST_ANSWER_SECONDS = 1500
"""Two health checks, at their longest."""
_NAMED_APPS = 20


class UnconfirmedBranch(OcxError):
    """Nothing was written. The person must name the release's branch."""


def find_app(actor: Actor, name: str) -> App:
    app = App.named(
        actor.project.name, plain_name(app_in(name)[0] or page_name(name, after="/apps/")).removeprefix("app/")
    )
    if not app or not app.shows_to(actor):
        apps = visible_apps(actor)
        names = ", ".join(each.name for each in apps[:_NAMED_APPS]) or "none"
        names += f", and {len(apps) - _NAMED_APPS} more" * (len(apps) > _NAMED_APPS)
        raise NotFound(f'{actor.project.name} has no app "{name[:80]}" that you may see. It has: {names}.')
    return app


def visible_apps(actor: Actor) -> list[App]:
    return [app for app in App.objects.filter(project=actor.project).select_related("project") if app.shows_to(actor)]


def find_release(app: App, release: str) -> Release:
    """The id of the stage that made it will do too, since `ocx stage` prints that first."""
    if plain_name(release) in ("installed", INSTALLED) and (installed := app.installed):
        return installed
    if (url := as_url(release)) and (
        previewed := app.releases.filter(label=(url.hostname or "").split(".")[0]).first()
    ):
        return previewed
    return by_prefix(app.releases, "hash", release, f"release of {app.name}", or_field="request")


def stage(actor: Actor, app: App, checkout: str = "") -> Request:
    actor.require_developer("stage")
    if app.fault:
        raise OcxError(f"The page {app.key} is broken: {app.fault}. An admin must correct it.")
    return _ask(actor, app, Stage, checkout=checkout.strip() or None)


def accept(actor: Actor, app: App, release: Release, replaces: str | None, branch: str | None = None) -> Request:
    """Only the dashboard and the server's terminal may call this, `rollback` and `reject`: no token and no tool.

    `branch` is the one that the person has confirmed.
    """
    check_accepts(actor, app)
    if branch != release.branch and (branch is not None or is_from_another_branch(app, release)):
        raise UnconfirmedBranch(f"Release {release.hash[:10]} is from {release.branch or 'a check-in with no branch'}.")
    return _ask(actor, app, Accept, release=release.hash, replaces=replaces, branch=branch)


def is_from_another_branch(app: App, release: Release) -> bool:
    return release.hash != INSTALLED and not app.releases_from(release.branch)


def rollback(
    actor: Actor, app: App, release: Release | None, replaces: str | None, reason: str = "", restore: str | None = None
) -> Request:
    check_accepts(actor, app)
    release, restore = release or previous(app), restoring.named(app, restore).name if restore else None
    return _ask(
        actor, app, Rollback, release=release.hash, replaces=replaces, reason=reason.strip() or None, restore=restore
    )


def previous(app: App) -> Release:
    if not (release := app.previous):
        raise OcxError("No release that can be served was accepted before this one, so there is none to go back to.")
    return release


def reject(actor: Actor, app: App, release: Release, reason: str) -> Request:
    check_accepts(actor, app)
    return _ask(actor, app, Reject, release=release.hash, reason=reason)


def delete(actor: Actor, app: App, version: str) -> None:
    """Empties its page, if that is still at this version. Then removes its data, snapshots, logs and secrets."""
    actor.require_admin("delete an app")
    if runtime.host_problems():
        raise OcxError("The app host does not answer, so nothing was deleted. See the output of `ocx up`.")
    AppForm(app.project, app.name, {"base": version}).remove(actor)
    if App.schema.name_error(app.project_id, app.name):  # such a name never had a folder, and could lead to another's
        return
    try:
        runtime.delete(app.project, app.name)
    except OcxError as error:
        advice = "To remove them, define an app of this name and delete that."
        raise OcxError(f"{app.key} is emptied, but its data and secrets may remain. {error} {advice}") from error


def record_exec(actor: Actor, app: App, release: Release, command_text: str) -> str:
    """Call it before the command runs. Returns the hash of the `exec`, once that is in Fossil."""
    actor.require_admin("run a command in an app")
    return _post(actor, app, Exec, release=release.hash, command=command_text)


def await_answer(request: Request, seconds: float) -> Request:
    deadline, pause = time.monotonic() + seconds, 0.01
    while not request.answer and time.monotonic() < deadline:
        time.sleep(pause := min(pause * 1.2, 0.25))
        request = Request.objects.filter(project=request.project_id, hash=request.hash).first() or request
    return request


def check_accepts(actor: Actor, app: App) -> None:
    if not app.accepts(actor.sender):
        allowed = (
            ", ".join(app.rules.accept) or "no one"
        ) + ", if an admin of the home project" * app.kind.operators_only
        raise NotAllowed(f"{actor.login} may not accept, reject or roll back {app.name}. Its page allows: {allowed}.")


def _ask(actor: Actor, app: App, shape: type[Asking], **fields: Any) -> Request:
    name = _post(actor, app, shape, **fields)
    if not (request := app.requests.filter(hash=name).first()):
        raise Busy(
            f"OCX has begun to rebuild its mirror. Request {name[:10]} is in Fossil, and stands: do not send it again."
        )
    return request


def _post(actor: Actor, app: App, shape: type[Asking | Exec], **fields: Any) -> str:
    try:
        message = shape.read(cleaned({"app": app.name, **fields}))
    except Invalid as error:
        raise OcxError(f"The {shape.kind} is not valid: {error}. Correct it.") from error
    root = posts.root_of(app)
    text = post_text.post(message, title=posts.title_in(app.project, posts.topic(root), message))
    if len(text.encode()) > BLOCK_BYTES:
        raise OcxError(
            f"The {shape.kind} is larger than {BLOCK_BYTES >> 10} KiB, so it cannot be recorded. Shorten it."
        )
    return sync.write(app.project, posts.topic(root).reply(root, actor.login, text))
