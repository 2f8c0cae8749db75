"""The starter project's first run."""

import time

import click

from ocxweb import site
from ocxweb.cli.common import set_up_django
from ocxweb.protocol import output
from ocxweb.protocol.words import State

_PATIENCE_SECONDS = 60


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
