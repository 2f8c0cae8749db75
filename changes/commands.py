"""`ocx merge`. It works only where the data folder is, and is no tool."""

import os
from contextlib import suppress
from time import sleep

import click
from django.db import OperationalError, connection

from core.accounts import people
from core.cli import database_advice, project_option, set_up_django, user_option
from core.mirror.models import Project
from ocxlib.errors import Busy, OcxError

from . import controller, services
from .models import MERGED, QUEUED, Merge

_POLL_SECONDS = 0.5


@click.command()
@click.argument("branch")
@click.option("--checkin", metavar="HASH", required=True, help="The branch's tip, as you reviewed it.")
@click.option("--onto", metavar="HASH", default="", help="Merge only if this is the target's tip.  [default: any]")
@click.option("--override", metavar="CHECK", multiple=True, help="Merge though it failed, if the target has no gate.")
@click.option("--close-ticket", metavar="ID", default="", help="Close this ticket once it is merged.")
@project_option
@user_option
def merge(
    branch: str,
    checkin: str,
    onto: str,
    override: tuple[str, ...],
    close_ticket: str,
    project: str | None,
    user: str | None,
) -> None:
    """Merge a branch through its target's gate, and wait for the outcome. Exits with 1 if it is held."""
    if os.environ.get("OCX_TOKEN", "").strip():
        raise OcxError(
            "No token can merge. Press Merge in the dashboard, or unset OCX_TOKEN and type this on the server."
        )
    set_up_django()

    actor = people.in_project_meant(user, project, branch, checkin, onto, close_ticket)
    names = [name for each in override for name in each.split(",") if name.strip()]
    asked = services.merge(actor, branch, checkin, onto, names, close_ticket)
    if asked.state == QUEUED:
        click.echo("It is in the merge queue, and waits for checks. It stays there if you stop waiting.", err=True)
    was_told = False
    while asked.state == QUEUED:
        sleep(_POLL_SECONDS)
        try:
            asked = _now(asked)
        except OperationalError as error:  # it may only be restarting, and the merge stays in the queue
            connection.close()
            if not was_told:
                click.echo(f"{database_advice(error)} Waiting for it.", err=True)
            was_told = True
    if asked.state != MERGED:
        raise OcxError(asked.note)
    change = asked.change
    click.echo(
        f"Merged {change.branch}, at {asked.checkin[:10]}, into {change.target} as check-in {asked.result[:10]}."
    )


def _now(asked: Merge) -> Merge:
    """As it was, while the mirror is being rebuilt."""
    project = Project.objects.get(pk=asked.project_id)
    with suppress(Busy), project.whole():
        controller.advance(project)
        if not (asked_now := Merge.objects.filter(pk=asked.pk).select_related("change").first()):
            raise OcxError("The request to merge is no longer in Fossil. Read the change, and merge again.")
        return asked_now
    return asked
