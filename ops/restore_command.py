"""`ocx restore`. Django is not set up first, since that would put a new key into the empty data folder."""

from pathlib import Path

import click

from ocxlib import paths

from . import backup_restore


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Fill an empty data folder from a backup."""
    manifest = backup_restore.restore(file)
    for project in manifest["projects"]:
        if project["url"]:
            click.echo(f"{project['name']} was served at {project['url']}. OCX will serve the restored copy itself.")
    for name in manifest.get("left_out", []):
        click.echo(f"Warning: The project {name} is not in this backup. Attach its repository from an earlier one.")
    click.echo(f"Restored the backup of {manifest['made'][:19]} UTC into {paths.data()}. Start it with `ocx up`.")
