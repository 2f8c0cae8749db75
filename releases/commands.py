"""`ocx accept`, `ocx reject` and `ocx rollback`. They work only where the data folder is, and are no tools."""

import shlex
import socket
import sys

import click

from core.accounts import people
from core.accounts.people import Actor
from core.cli import project_option, set_up_django, user_option
from ocxlib import site
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import Kind
from ocxlib.protocol.terminal import plain

from . import controller, restoring, review, services
from .addresses import Address
from .models import App, Release, Request

_BEST = "best"
_replaces = click.option(
    "--replaces",
    metavar="RELEASE",
    help='Act only if this release, or "none", is served.  [default: whichever is]',
)


@click.command()
@click.argument("app")
@click.argument("release")
@click.option("--branch", help="The release's branch. It is needed if the app is not released from that one.")
@_replaces
@project_option
@user_option
def accept(
    app: str,
    release: str,
    branch: str | None,
    replaces: str | None,
    project: str | None,
    user: str | None,
) -> None:
    """Serve a staged release. Waits for the answer, and exits with 1 if it is declined."""
    actor, found, replaced = _prepared(app, release, replaces, project, user)

    _check_running()
    chosen = services.find_release(found, release)
    services.check_accepts(actor, found)
    if warnings := review.warnings(found, chosen):
        click.echo(plain("\n".join(f"Warning: {each}" for each in warnings)), err=True)
        if sys.stdin.isatty():
            click.confirm("Accept it all the same?", abort=True, err=True)
    try:
        request = services.accept(actor, found, chosen, replaced, branch)
    except services.UnconfirmedBranch as error:
        advice = f"To serve {chosen.name_for(actor)}, give --branch={shlex.quote(chosen.branch)}"
        text = f"Nothing was accepted. {error} {found.name} is released from {found.released_from}. {advice}"
        raise OcxError(plain(text)) from error
    _report_switch(request, found, actor)


@click.command()
@click.argument("app")
@click.argument("release")
@click.option("--reason", required=True, help="Why. It is recorded in Fossil.")
@project_option
@user_option
def reject(app: str, release: str, reason: str, project: str | None, user: str | None) -> None:
    """Rule a staged release out, so that it can never be served. Exits with 1 if that is declined."""
    actor, found, _ = _prepared(app, release, None, project, user)

    _check_running()
    chosen = services.find_release(found, release)
    _await_success(services.reject(actor, found, chosen, reason))
    _say(f"This release of {found.name} is rejected: {chosen.name_for(actor)}.")


@click.command()
@click.argument("app")
@click.argument("release", required=False)
@click.option("--reason", default="", help="Why. It is recorded in Fossil.")
@click.option(
    "--restore",
    metavar="[SNAPSHOT]",
    is_flag=False,
    flag_value=_BEST,
    help="Also restore /data: from this snapshot, or else from the one taken before the migration. It asks first.",
)
@click.option("--yes", is_flag=True, help="Restore without asking.")
@_replaces
@project_option
@user_option
def rollback(
    app: str,
    release: str | None,
    reason: str,
    restore: str | None,
    yes: bool,
    replaces: str | None,
    project: str | None,
    user: str | None,
) -> None:
    """Serve an earlier accepted release, by default the one before. Exits with 1 if it is declined."""
    actor, found, replaced = _prepared(app, release, replaces, project, user)

    if found.kind.is_hosted:
        _check_running()
    chosen = services.find_release(found, release) if release else None
    if restore is not None:
        services.check_accepts(actor, found)
        chosen, restore = _confirm_restore(actor, found, chosen, restore, yes=yes)
    elif (wanted := chosen or found.previous) and wanted != found.current and restoring.lacks_migration(found, wanted):
        click.echo("The data was restored to before this release's migration, so that runs again first.", err=True)
    request = services.rollback(actor, found, chosen, replaced, reason, restore)
    if not found.kind.is_hosted:  # the web server may be what is broken
        controller.answer(request)
    _report_switch(request, found, actor)


def _confirm_restore(actor: Actor, app: App, release: Release | None, name: str, *, yes: bool) -> tuple[Release, str]:
    """The release to serve, and the snapshot's name."""
    snapshot = restoring.named(app, name) if name != _BEST else None
    if not (release or snapshot) and (failed := restoring.of_failed_migration(app)):
        raise OcxError(
            f"A migration has failed since this release was served. To undo only that, give "
            f"--restore {failed.name[:10]}. To go back further, name the release."
        )
    release = release or (snapshot and restoring.release_for(app, snapshot)) or services.previous(app)
    if not (snapshot := snapshot or next(iter(restoring.offered(app, release)), None)):
        raise OcxError(f"No snapshot is kept from after {release.hash[:10]} was served. Leave out --restore.")
    click.echo(plain(f"This serves {release.name_for(actor)}, with snapshot {snapshot.name[:10]}."), err=True)
    click.echo(restoring.consequences(snapshot), err=True)
    if not yes:
        click.confirm("Restore it?", abort=True, err=True)
    return release, snapshot.name


def _check_running() -> None:
    try:
        socket.create_connection((site.load().web_host or "127.0.0.1", site.load().port), 5).close()
    except OSError as error:
        raise OcxError("OCX is not running, so it could not answer. Start `ocx up`, then ask again.") from error


def _prepared(
    app: str, release: str | None, replaces: str | None, project: str | None, user: str | None
) -> tuple[Actor, App, str | None]:
    set_up_django()

    actor = people.in_project_meant(user, project, app, release, replaces)
    found = services.find_app(actor, app)
    if replaces and replaces.strip().lower() in ("none", "null"):
        return actor, found, None
    replaced = services.find_release(found, replaces) if replaces else found.current
    return actor, found, replaced.hash if replaced else None


def _report_switch(request: Request, app: App, actor: Actor) -> None:
    if not app.kind.report_switch(request):
        _await_success(request)
        served = services.find_release(app, request.fields["release"])
        _say(f"{app.name} now serves {served.name_for(actor)} at {Address(app).origin}/")


def _say(text: str) -> None:
    """A check-in's comment must not steer the terminal."""
    click.echo(plain(text))


def _await_success(request: Request) -> None:
    if not (request := services.await_answer(request, 2)).answer:
        click.echo(f"Request {request.hash[:10]} is in Fossil, and stands even if you stop waiting for it.", err=True)
        request = services.await_answer(request, services.LONGEST_ANSWER_SECONDS)
    if request.answer == Kind.DECLINED:
        raise OcxError(f"Declined. {request.note}")
    if not request.answer:
        raise OcxError(f"Request {request.hash[:10]} is in Fossil, and has no answer yet. Run `ocx doctor`.")
