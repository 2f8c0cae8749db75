"""`ocx up`"""

from pathlib import Path
from urllib.parse import urlsplit

import click

from ocxweb.errors import OcxError

_PORT = click.IntRange(1, 65535)


@click.command()
@click.argument(
    "repositories", nargs=-1, metavar="[REPO.fossil]...", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--port", default=8000, type=_PORT, show_default=True, help="The dashboard's port.")
@click.option("--fossil-port", default=8080, type=_PORT, show_default=True, help="Fossil's port.")
@click.option("--fossil-url", metavar="URL", default="", help="Where the repository is already served.")
@click.option("--slots", type=click.IntRange(0, 256), help="Runs at once on this machine.  [default: as before, or 2]")
def up(repositories: tuple[Path, ...], port: int, fossil_port: int, fossil_url: str, slots: int | None) -> None:
    """Attach repositories, then start and supervise everything.

    With no repository it uses those attached before, or else creates a starter project.
    """
    from ocxweb.supervisor import session

    url = _checked(fossil_url.strip().rstrip("/"), repositories)
    # Fossil serves a folder of repositories each under its file's name.
    urls = {path: f"{url}/{path.stem}" if url and len(repositories) > 1 else url for path in repositories}
    session.run(urls, port, fossil_port, slots)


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
