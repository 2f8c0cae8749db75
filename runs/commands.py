"""`ocx merge`, and the starter project's first run. They work only where the data folder is."""

import os
import time

import click

from ocxweb import site
from ocxweb.cli.common import set_up_django
from ocxweb.errors import OcxError
from ocxweb.protocol import output
from ocxweb.protocol.words import State

_PATIENCE_SECONDS = 60


@click.command()
@click.argument("branch")
@click.option("--checkin", metavar="HASH", required=True, help="The branch's tip, as you reviewed it.")
@click.option("--onto", metavar="HASH", default="", help="Merge only if this is the target's tip.  [default: any]")
@click.option("--project", metavar="NAME", help="[default: the home project]")
@click.option("--user", metavar="LOGIN", help="Act as this person.  [default: the first Setup user]")
def merge(branch: str, checkin: str, onto: str, project: str | None, user: str | None) -> None:
    """Merge a branch into the one that it grew from. Exits with 1 if that is refused."""
    if os.environ.get("OCX_TOKEN", "").strip():
        raise OcxError(
            "No token can merge. Press Merge in the dashboard, or unset OCX_TOKEN and type this on the server."
        )
    set_up_django()
    from ocxweb.accounts import people
    from ocxweb.mirror import lookup

    from . import merges

    merged = merges.merge(people.at_terminal(user, project), branch, lookup.hash_in(checkin), onto)
    click.echo(f"Merged {merged.name}, at {merged.tip[:10]}, into {merged.target}.")


@click.command(hidden=True)
def first_run() -> None:
    set_up_django()
    from ocxweb import starter
    from ocxweb.accounts import people

    from . import logs, verbs

    click.echo("Asking for the starter project's tests, with a post in its forum.")
    run = verbs.create(people.admin_at_terminal(None), starter.PATTERN)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while run.state != State.ENDED and time.monotonic() < deadline:
        time.sleep(0.1)
        run.refresh_from_db()
    with logs.open_log(run) as log:
        for line in output.last_lines(output.clip(log)).splitlines():
            click.echo(f"  | {line}")
    note = (run.ended or {}).get("note", "")
    click.echo(f"Run {run.hash[:10]}: {run.status}. {note}".strip())
    click.echo(f"  {site.load().url}{run.get_absolute_url()}")
