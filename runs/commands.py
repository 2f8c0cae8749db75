"""`ocx merge`. It works only where the data folder is, and is no tool."""

import os

import click

from core.cli import set_up_django
from ocxlib.errors import OcxError


@click.command()
@click.argument("branch")
@click.option("--checkin", metavar="HASH", required=True, help="The branch's tip, as you reviewed it.")
@click.option("--onto", metavar="HASH", default="", help="Merge only if this is the target's tip.  [default: any]")
@click.option("--project", metavar="NAME", help="[default: the home project]")
@click.option("--user", metavar="LOGIN", help="Act as this person.  [default: the first Setup user]")
def merge(branch: str, checkin: str, onto: str, project: str | None, user: str | None) -> None:
    """Merge a branch into the one that it grew from. Exits with 1 if that is refused."""
    if os.environ.get("OCX_TOKEN", "").strip():
        raise OcxError(
            "No token can merge. Press Merge in the dashboard, or unset OCX_TOKEN and type this on the server."
        )
    set_up_django()
    from core.accounts import people
    from core.mirror import lookup

    from . import merges

    merged, made = merges.merge(people.at_terminal(user, project), branch, lookup.hash_in(checkin), onto)
    click.echo(f"Merged {merged.name}, at {merged.tip[:10]}, into {merged.target} as check-in {made[:10]}.")
