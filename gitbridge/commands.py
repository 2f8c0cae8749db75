"""`ocx project ...`"""

import os
import secrets
import sys

import click

from core.accounts import people
from core.cli import set_up_django, user_option
from core.mirror import projects
from core.mirror.models import Project
from core.progress import progress_bars
from ocxlib import site
from ocxlib.errors import OcxError
from ocxlib.fossil import checkout_commands
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import FIRST_ADMIN

from . import jobs, origin, remotes, sources
from .importer import Order


@click.group()
def project() -> None:
    """Import projects from git."""


@project.command("import")
@click.argument("source")
@click.option("--name", metavar="NAME", help="The project's.  [default: the end of SOURCE]")
@click.option("--follow", is_flag=True, help=f"Update it every {remotes.MINUTES} minutes, and keep the credentials.")
@click.option("--afresh", is_flag=True, help="Serve the source's ids also for what an earlier version imported.")
@click.option("--replace-source", is_flag=True, help="Update an existing project from another source, from now on.")
@user_option
def import_(source: str, name: str | None, follow: bool, afresh: bool, replace_source: bool, user: str | None) -> None:
    """Make a project from a git repository's URL or folder, or update it. OCX may be running.

    For a private repository, set OCX_GIT_USER and OCX_GIT_PASSWORD.
    """
    found = sources.url_or_folder(source, os.environ.get("OCX_GIT_USER", ""), os.environ.get("OCX_GIT_PASSWORD", ""))
    is_first = not site.load().projects
    set_up_django(migrate=is_first, needs_project=False)

    title = found.name if name is None else name
    plain, is_new = projects.name_for(title), not projects.is_listed(title)
    if is_first and user:
        raise OcxError(f"No one has an account yet, and the first is {FIRST_ADMIN}. Leave --user out.")
    if is_first:
        login = FIRST_ADMIN
    else:
        login = (people.admin_at_terminal(user) if is_new else people.at_terminal(user, plain)).login
    order = Order(found, title, login, secrets.token_urlsafe(12) * is_new, follow, afresh, replace_source)
    try:
        with progress_bars(plain, transient=True) as bars:
            steps: set[str] = set()

            def progress(step: str, done: int, total: int) -> None:
                if step not in steps and not sys.stdout.isatty():
                    click.echo(f"{plain}: {step.lower()}", err=True)
                steps.add(step)
                bars(step, done, total)

            outcome = jobs.run(order, progress)
        click.echo(outcome)
        with Repository(site.load().project(plain).path) as repository:
            for path, note in origin.notes(repository).items():
                click.echo(f"  {path if path.isprintable() else ascii(path)}: {note}")
            if is_new:
                commands = checkout_commands.commands(repository, plain, Project(name=plain).url, login)
                click.echo("\n  ".join(["For a checkout:", *commands]), err=True)
    finally:
        # Also after a Ctrl-C while it was mirrored: the project is whole by then.
        if is_new and projects.is_listed(plain):
            click.echo(f"The Setup user of {plain} is {login}. The password, shown only this once: {order.password}")
    if is_first:
        click.echo("It is the home project, so that login is also the dashboard's. Start OCX with `ocx up`.")
    elif is_new:
        click.echo("It is for this project's Fossil alone, until you change your password under Settings.", err=True)


@project.command(hidden=True)
def job() -> None:
    """Run the imports that the dashboard has queued."""
    set_up_django()

    jobs.run_queued()
