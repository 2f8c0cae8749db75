"""The starter project's first run and first release, which `ocx up` asks for."""

import time

import click

from core.accounts import people
from core.cli import set_up_django
from ocxlib import site
from ocxlib.protocol import output
from ocxlib.protocol.constants import State
from ocxweb import starter
from releases import services as releases
from runs import logs, services

_PATIENCE_SECONDS = 60


@click.command()
def first_run() -> None:
    set_up_django()

    click.echo("Asking for the starter project's tests, with a post in its forum.")
    run = services.create(people.admin_at_terminal(None), starter.PATTERN)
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


@click.command()
def first_release() -> None:
    set_up_django()

    actor = people.at_terminal()
    app = releases.find_app(actor, starter.APP)
    request = releases.await_answer(releases.stage(actor, app), seconds=30)
    click.echo(f"The app {app.name}: {request.status}. {request.note or 'Try its preview, and accept it:'}")
    click.echo(f"  {site.load().url}{app.get_absolute_url()}")
