"""Commands that work on the server's data folder."""

import json

import click

from ocxweb import site
from ocxweb.protocol.output import CONTROL
from ocxweb.protocol.words import plain_name

from .common import progress_bars, set_up_django

_project_option = click.option("--project", metavar="NAME", help="Only this project.  [default: all]")


def _names(project: str | None) -> list[str]:
    attached = site.load()
    return [each.name for each in ([attached.project(plain_name(project))] if project else attached.projects)]


@click.command()
@click.argument("login")
def token(login: str) -> None:
    """Print a new API token for a person."""
    set_up_django()
    from ocxweb.accounts import tokens

    click.echo(tokens.issue(login))


@click.command()
@_project_option
def rebuild(project: str | None) -> None:
    """Rebuild the mirror from Fossil. No run is repeated, and OCX may be running."""
    set_up_django(migrate=True)
    from ocxweb.mirror import sync
    from ocxweb.mirror.models import Artifact, Project

    for name in _names(project):
        with progress_bars(name) as progress:
            sync.rebuild(Project.objects.get_or_create(name=name)[0], progress)
        click.echo(f"Rebuilt {name} from {Artifact.objects.filter(project=name).count():,} artifacts.")


@click.command()
@_project_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def audit(project: str | None, as_json: bool) -> None:
    """List what in the record breaks the protocol. Exits with 1 if anything does."""
    set_up_django()
    from ocxweb.mirror.models import Finding

    found = Finding.objects.filter(project__in=_names(project)).order_by("pk")
    findings = list(found.values("project", "kind", "artifact", "sender", "note"))
    if as_json:
        click.echo(json.dumps({"findings": findings}, indent=2))
    else:
        for each in findings:
            line = f"{each['project']} {each['artifact'][:10]} {each['kind']} from {each['sender']}: {each['note']}"
            click.echo(CONTROL.sub("?", " ".join(line.split())))
        click.echo(f"Findings: {len(findings)}." if findings else "Nothing found.")
    raise SystemExit(1 if findings else 0)


@click.command(hidden=True)
def sync() -> None:
    set_up_django()
    from ocxweb.mirror.worker import Worker

    Worker().run()
