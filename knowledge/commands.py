from pathlib import Path

import click

from core.accounts import people
from core.cli import project_option, set_up_django, user_option

from . import pack_import


@click.group()
def pack() -> None:
    """Import a folder of Markdown as a pack."""


@pack.command("import")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--name", default="", help="The pack's.  [default: the manifest's, or the folder's]")
@project_option
@click.option("--replace", is_flag=True, help="Overwrite another pack of that name, and edits made in the wiki.")
@user_option
def import_folder(folder: Path, name: str, project: str | None, replace: bool, user: str | None) -> None:
    """Write each file as a wiki page, and approve them as one pack. Run it again to update the pack."""
    set_up_django()

    done = pack_import.import_folder(people.at_terminal(user, project), folder, name, replace)
    for path in done.left_out:
        click.echo(f"Left out, since wiki/index.md does not list it: {path}", err=True)
    for page in done.kept:
        click.echo(f"Kept as it was changed in the wiki, since its file is as before: {page}", err=True)
    for page in done.removed:
        click.echo(f"Removed, since its file is gone: {page}", err=True)
    click.echo(f"The pack {done.name} is approved. Pages: {done.pages:,}, of which new or changed: {done.written:,}.")
