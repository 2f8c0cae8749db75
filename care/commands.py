"""`ocx backup` and `ocx restore`."""

from pathlib import Path

import click

from ocxweb import folders
from ocxweb.cli.common import set_up_django
from ocxweb.errors import OcxError


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Replace the file, once the new backup is whole.")
def backup(file: Path, replace: bool) -> None:
    """Write the repositories, releases, apps' data, keys and tokens to one file. OCX may be running."""
    set_up_django()
    from .backup import write

    if file.exists() and not (replace and file.is_file()):
        raise OcxError(f"{file} is there already. Choose another name, or add --replace if it is an earlier backup.")
    for warning in write(file):
        click.echo(f"Warning: {warning}", err=True)
    click.echo(f"Wrote {file}, {file.stat().st_size / 2**20:,.1f} MiB. It holds keys and secrets, unencrypted.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Fill an empty data folder from a backup."""
    from . import restoring

    manifest = restoring.restore(file)
    for project in manifest["projects"]:
        if project["url"]:
            click.echo(f"{project['name']} was served at {project['url']}. OCX will serve the restored copy itself.")
    click.echo(f"Restored the backup of {manifest['made'][:19]} UTC into {folders.data()}. Start it with `ocx up`.")
