"""`ocx up`, and the commands that do each of its jobs alone."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from core.cli import set_up_django
from ocxlib.errors import OcxError
from ocxlib.site import ADDRESS_VARIABLES, Site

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
    from ocxweb.supervisor import session

    session.run(_with_urls(repositories, fossil_url), addresses, slots, installed)


@click.command()
@_attaching
@click.option("--web-host", default="", metavar="HOST", help="Where the other parts reach `ocx serve`.")
@click.option("--fossil-host", default="", metavar="HOST", help="Where the other parts reach `ocx fossil`.")
def init(repositories: tuple[Path, ...], fossil_url: str, **addresses: Any) -> None:
    """Migrate and attach as `ocx up` does, and start nothing. Run it before the parts, and after an upgrade."""
    from ocxweb.supervisor import session

    session.initialize(_with_urls(repositories, fossil_url), addresses)


def _part(name: str, job: str, text: str) -> click.Command:
    def become() -> None:
        os.environ.setdefault("OCX_LOG_LEVEL", "info")
        set_up_django()
        from ocxweb import server

        getattr(server, job)()

    return click.Command(name, callback=become, help=text, hidden=not text)


serve = _part("serve", "web", "Run only the dashboard, the APIs and the apps.")
sync = _part("sync", "sync", "Run only the sync worker. A second one waits until the first is gone.")
worker = _part("worker", "worker", "Run only the server's Celery worker.")
server_parts = _part("server-parts", "together", "")


@click.command()
def fossil() -> None:
    """Run only Fossil's server, for the projects that no one else serves."""
    from ocxweb.supervisor import session

    session.serve_fossil()


@click.command(hidden=True)
@click.argument("slots", type=int, required=False)
@click.option("--with-node", is_flag=True)
def prepare(slots: int | None, with_node: bool) -> None:
    """Everything that `ocx up` needs Django for, before any part starts."""
    os.environ.update({name: os.environ.get(name, "") for name in ADDRESS_VARIABLES})  # not those of the last start
    set_up_django(migrate=True, needs_project=False)
    from .prepare import attach_all

    attach_all(Site.model_validate_json(os.environ["OCX_WANTED"]), slots, with_node)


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
