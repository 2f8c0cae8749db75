"""`ocx app exec` and `ocx app logs`. They work only where the data folder is, and are no tools."""

import shlex
from contextlib import suppress
from itertools import chain

import click

from core.accounts import people
from core.cli import project_option, set_up_django, user_option
from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol.terminal import plain

from . import desired_state, services
from .host import logs, one_off


@click.group()
def app() -> None:
    """Run a command in an app, or read its log."""


@app.command("exec")
@click.argument("name", metavar="APP")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@project_option
@user_option
def execute(name: str, command: tuple[str, ...], project: str | None, user: str | None) -> None:
    """Run a command in a new container of the served release, with its data, secrets and network.

    It is for admins, and is recorded in Fossil first. What it reads and prints is not recorded. Exits as it does.
    """
    set_up_django()

    actor = people.in_project_meant(user, project, name)
    actor.require_admin("run a command in an app")
    found = services.find_app(actor, name)
    release = found.current
    spec = desired_state.spec_of(found, release, preview=False) if release else None
    if not release or not spec or spec.settings.serve not in ("cgi", "service"):
        raise OcxError(f"{found.name} serves no cgi or service release, so there is nothing to run it in. Accept one.")
    with one_off.prepared(spec, lambda text: click.echo(f"Blocked: {text}.", err=True)) as containers:
        services.record_exec(actor, found, release, shlex.join(map(containers.mask.hide_in, command)))
        code, cause = one_off.run(containers, list(command))
    if cause:
        click.echo(cause, err=True)
    raise SystemExit(code)


@app.command("logs")
@click.argument("name", metavar="APP")
@click.option("--follow", "-f", is_flag=True, help="Go on with new lines, across restarts and releases.")
@click.option("--lines", "-n", type=click.IntRange(0), default=200, show_default=True, help="How many to begin with.")
@click.option("--all", "everything", is_flag=True, help="Begin with the oldest line that is kept.")
@click.option("--preview", metavar="RELEASE", help="That of this release's preview.")
@project_option
@user_option
def show_logs(
    name: str, follow: bool, lines: int, everything: bool, preview: str | None, project: str | None, user: str | None
) -> None:
    """Print what an app's programs have printed. Each line has its time in UTC, its release and its process."""
    set_up_django()

    actor = people.in_project_meant(user, project, name, preview)
    found = services.find_app(actor, name)
    release = services.find_release(found, preview) if preview else None
    if not found.is_maintained_by(actor) or (release and not release.opens_to(found, actor)):
        raise NotAllowed(f"{actor.login} may not read this log. Ask an admin.")
    reader = logs.Reader(found.project_id, found.name, release.hash if release else logs.SERVED)
    earlier = list(reader.kept())
    if (left_out := len(earlier) - lines) > 0 and not everything:
        click.echo(f"{left_out:,} earlier lines are left out. --all prints them.", err=True)
        del earlier[:left_out]
    if not (earlier or follow or left_out > 0):
        click.echo(f"{found.name} has printed nothing yet.", err=True)
    with suppress(KeyboardInterrupt):
        for line in chain(earlier, reader.new() if follow else ()):
            click.echo(plain(line.decode(errors="replace")).rstrip("\n"))  # a visitor may have chosen its escapes
