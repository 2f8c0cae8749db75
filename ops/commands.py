"""`ocx backup`"""

import zipfile
from pathlib import Path

import click
from django.template.defaultfilters import filesizeformat

from ocxlib.errors import OcxError

from .backup import database_at_hand, write
from .backup_restore import MANIFEST


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Replace the file, once the new backup is whole.")
def backup(file: Path, replace: bool) -> None:
    """Write the repositories, releases, apps' data, keys and tokens to one file. OCX may be running."""
    if str(file) == "-":
        raise OcxError("A backup is not written to standard output. Name a file.")
    if file.is_file() and file.stat().st_size and not _is_backup(file):
        raise OcxError(f"{file} is there already, and is no backup of OCX's. Choose another name.")
    if file.exists() and not (replace and file.is_file()):
        raise OcxError(f"{file} is there already. Choose another name, or add --replace if it is an earlier backup.")
    with database_at_hand(file.parent):
        written = write(file)
    for warning in written.warnings:
        click.echo(f"Warning: {warning}", err=True)
    size = filesizeformat(written.path.stat().st_size)
    click.echo(f"Wrote {written.path}, {size}. It holds keys and secrets, unencrypted.")
    if written.left_out:
        lines = [f"The project {name} is left out. {why}" for name, why in written.left_out.items()]
        lines.append("Keep an earlier backup." if written.path == file else f"The earlier backup {file} is unchanged.")
        raise OcxError("\n".join(lines))


def _is_backup(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return MANIFEST in archive.namelist()
    except (zipfile.BadZipFile, OSError):
        return False
