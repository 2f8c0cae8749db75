"""`ocx up`, and the commands that do each of its jobs alone."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from ocxlib import site
from ocxlib.errors import OcxError
from ocxlib.sandbox import delegation
from ocxweb.proxy import caddy
from ocxweb.supervisor import services, session
from ocxweb.supervisor.upgrader import LASTING_SERVICES

_PORT = click.IntRange(1, 65535)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _attaching(command: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        click.option("--fossil-url", metavar="URL", default="", help="Where the repository is already served."),
        click.option("--bind", metavar="ADDRESS", default="127.0.0.1", show_default=True, help="Where both listen."),
        click.option("--fossil-port", default=8080, type=_PORT, show_default=True, help="Fossil's port."),
        click.option("--port", default=8000, type=_PORT, show_default=True, help="The dashboard's port."),
        click.argument("repositories", nargs=-1, metavar="[REPO.fossil]...", type=_FILE),
    ):
        command = decorate(command)
    return command


@click.command()
@_attaching
@click.option("--slots", type=click.IntRange(0, 256), help="Runs at once on this machine.  [default: as before, or 2]")
@click.option("--installed", is_flag=True, help="Leave an accepted release of OCX, even one that cannot be run at all.")
def up(repositories: tuple[Path, ...], fossil_url: str, slots: int | None, installed: bool, **addresses: Any) -> None:
    """Attach repositories, then start and supervise everything.

    With no repository it uses those attached before, or else creates a starter project.
    """
    delegation.obtain()
    session.run(_with_urls(repositories, fossil_url), addresses, slots, installed)


@click.command()
@_attaching
@click.option("--web-host", default="", metavar="HOST", help="Where the other services reach the proxy.")
@click.option("--fossil-host", default="", metavar="HOST", help="Where the other services reach `ocx fossil`.")
def init(repositories: tuple[Path, ...], fossil_url: str, **addresses: Any) -> None:
    """Migrate and attach as `ocx up` does, and start nothing. Run it before the services, and after an upgrade."""
    session.initialize(_with_urls(repositories, fossil_url), addresses)


@click.command()
def fossil() -> None:
    """Run only Fossil's server, for the projects that no one else serves."""
    session.serve_fossil()


@click.command()
def serve() -> None:
    """Run only the dashboard, the APIs and the apps: the proxy, the web process and the app host."""
    delegation.obtain()
    session.serve_http()


@click.command()
def proxy() -> None:
    """Run only the proxy. The web process and the app host must share its data and scratch folders."""
    session.require_project()
    os.execvp("env", caddy.command())


@click.command()
def restarted_services() -> None:
    """Print the services that an upgrade restarts."""
    restarted = [service for service in services.all_of(site.load()) if service.name not in LASTING_SERVICES]
    click.echo(json.dumps([asdict(service) for service in restarted]))


def _with_urls(repositories: tuple[Path, ...], typed: str) -> dict[Path, str]:
    url = _checked(typed.strip().rstrip("/"), repositories)
    # Fossil serves a folder of repositories each under its file's name.
    return {path: f"{url}/{path.stem}" if url and len(repositories) > 1 else url for path in repositories}


def _checked(url: str, repositories: tuple[Path, ...]) -> str:
    if url and not repositories:
        raise OcxError("--fossil-url needs the repository's file too: ocx up REPO.fossil --fossil-url URL")
    try:
        parts = urlsplit(url)
        plain = parts.hostname and parts.port != 0 and not (parts.username or parts.query or parts.fragment)
    except ValueError:
        plain = False
    if url and not (plain and parts.scheme in ("http", "https")):
        raise OcxError(
            "--fossil-url must begin with http:// or https:// and hold no password, such as https://example.org/repo."
        )
    return url
