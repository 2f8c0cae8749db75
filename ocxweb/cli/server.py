"""Commands that work on the server's data folder."""

from typing import Any

import click

from core.accounts import tokens
from core.cli import set_up_django
from core.mirror import sync
from core.mirror.models import Artifact, Project
from core.progress import progress_bars
from ocxlib import site
from ocxlib.errors import Corrupt, OcxError
from ocxlib.protocol.constants import plain_name

_project_option = click.option("--project", metavar="NAME", help="Only this project.  [default: all]")


def _names(project: str | None) -> list[str]:
    attached = site.load()
    return [each.name for each in ([attached.project(plain_name(project))] if project else attached.projects)]


@click.command()
@click.argument("login")
@click.option("--name", default="", help="What will use it.")
@click.option("--days", type=click.IntRange(1, 3650), default=90, show_default=True, help="Until it expires.")
@click.option("--read-only", is_flag=True, help="It can start, stop and post nothing.")
@click.option("--local", is_flag=True, help="Its model is your own, so it may read the internal memory.")
@click.option("--memory-write", is_flag=True, help="It may add evidence to the memory.")
@click.option("--project", default="", metavar="NAME", help="It is only for this project.")
def token(login: str, **limits: Any) -> None:
    """Print a new API token for a person."""
    set_up_django()

    click.echo(tokens.issue(login, **limits))


@click.command()
@_project_option
def rebuild(project: str | None) -> None:
    """Rebuild the mirror from Fossil. No run is repeated, and OCX may be running."""
    set_up_django(migrate=True)

    failed = []
    for name in (names := _names(project)):
        try:
            with progress_bars(name) as progress:
                sync.rebuild(Project.objects.get_or_create(name=name)[0], progress)
        except (OcxError, Corrupt) as error:
            failed.append(f"{name} was not rebuilt. {error}" if len(names) > 1 else str(error))
        else:
            click.echo(f"Rebuilt {name} from {Artifact.objects.filter(project=name).count():,} artifacts.")
    if failed:
        raise OcxError("\n".join(failed))
