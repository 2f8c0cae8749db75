"""`ocx accept` and `ocx rollback`. They work only where the data folder is, and are no tools."""

import socket

import click

from core.accounts import people
from core.accounts.people import Actor
from core.cli import project_option, set_up_django, user_option
from ocxlib import site
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import Kind

from . import controller, services
from .addresses import Address
from .models import App, Request

_replaces = click.option(
    "--replaces",
    metavar="RELEASE",
    help='Act only if this release, or "none", is served.  [default: whichever is]',
)


@click.command()
@click.argument("app")
@click.argument("release")
@_replaces
@project_option
@user_option
def accept(app: str, release: str, replaces: str | None, project: str | None, user: str | None) -> None:
    """Serve a staged release. Waits for the answer, and exits with 1 if it is declined."""
    actor, found, replaced = _prepared(app, replaces, project, user)

    _check_running()
    _report(services.accept(actor, found, services.find_release(found, release), replaced), found)


@click.command()
@click.argument("app")
@click.argument("release", required=False)
@_replaces
@project_option
@user_option
def rollback(app: str, release: str | None, replaces: str | None, project: str | None, user: str | None) -> None:
    """Serve an earlier accepted release, by default the one before. Exits with 1 if it is declined."""
    actor, found, replaced = _prepared(app, replaces, project, user)

    if found.kind.is_hosted:
        _check_running()
    request = services.rollback(actor, found, services.find_release(found, release) if release else None, replaced)
    if not found.kind.is_hosted:  # the web server may be what is broken
        controller.answer(request)
    _report(request, found)


def _check_running() -> None:
    try:
        socket.create_connection((site.load().web_host or "127.0.0.1", site.load().port), 5).close()
    except OSError as error:
        raise OcxError("OCX is not running, so nothing could be served. Start `ocx up`, then ask again.") from error


def _prepared(app: str, replaces: str | None, project: str | None, user: str | None) -> tuple[Actor, App, str | None]:
    set_up_django()

    actor = people.at_terminal(user, project)
    found = services.find_app(actor, app)
    if replaces and replaces.strip().lower() in ("none", "null"):
        return actor, found, None
    replaced = services.find_release(found, replaces) if replaces else found.current
    return actor, found, replaced.hash if replaced else None


def _report(request: Request, app: App) -> None:
    if app.kind.report_switch(request):
        return
    if not (request := services.await_answer(request, 2)).answer:
        click.echo(f"Request {request.hash[:10]} is in Fossil, and stands even if you stop waiting for it.", err=True)
        request = services.await_answer(request, services.LONGEST_ANSWER_SECONDS)
    if request.answer == Kind.DECLINED:
        raise OcxError(f"Declined. {request.note}")
    if not request.answer:
        raise OcxError(f"Request {request.hash[:10]} is in Fossil, and has no answer yet. Run `ocx doctor`.")
    served = app.servings.values_list("release", flat=True)[0]
    click.echo(f"{app.name} now serves release {served[:10]} at {Address(app).origin}/")
