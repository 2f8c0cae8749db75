from pathlib import Path

import click

from core.accounts import people
from core.cli import project_option, set_up_django, user_option

from . import packs
from .imports import services


@click.group()
def pack() -> None:
    """Import a folder of documents as a pack, or remove one."""


@pack.command("import")
@click.argument("folder", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--name", default="", help="The pack's.  [default: the manifest's, or the folder's]")
@project_option
@click.option("--replace", is_flag=True, help="Overwrite another pack of that name, and edits made in the wiki.")
@click.option("--encoding", default="", help="That of text files that are not Unicode.  [default: windows-1252]")
@user_option
def import_folder(folder: Path, name: str, project: str | None, replace: bool, encoding: str, user: str | None) -> None:
    """Write each document as a wiki page, and approve them as one pack. Run it again to update the pack."""
    if not folder.is_dir():
        step = "Unpack it" if folder.suffix.lower() == ".zip" else "Put it in a folder"
        advice = f'{step} and import the folder, or use "Upload documents" on the Knowledge page.'
        raise click.BadParameter(f"{folder} is a file. {advice}", param_hint="FOLDER")
    set_up_django()

    try:
        done = services.import_folder(people.in_project_meant(user, project), folder, name, replace, encoding)
    except services.NothingToImport as error:
        _say("Left out", error.left_out)
        raise
    _say("Left out", done.left_out)
    _say("Imported", done.notes)
    for page in done.kept:
        click.echo(f"Kept as it was changed in the wiki, since its file is as before: {page}", err=True)
    for page in done.removed:
        click.echo(f"Removed, since its file is gone: {page}", err=True)
    click.echo(f"The pack {done.name} is approved. Pages: {done.pages:,}, of which new or changed: {done.written:,}.")


def _say(what: str, notes: dict[str, str]) -> None:
    for path, note in notes.items():
        click.echo(f"{what}: {path if path.isprintable() else repr(path)}. {note}", err=True)


@pack.command()
@click.argument("name")
@project_option
@user_option
def remove(name: str, project: str | None, user: str | None) -> None:
    """Remove a pack, and empty the pages that were imported into it. Fossil keeps their earlier versions."""
    set_up_django()

    actor = people.in_project_meant(user, project, name)
    done = services.remove(actor, found := packs.find(actor, name))
    for page in done.kept:
        click.echo(f"Kept, since it was edited in the wiki: {page}", err=True)
    click.echo(f"The pack {found.name} is removed. Imported pages that went with it: {len(done.removed):,}.")
