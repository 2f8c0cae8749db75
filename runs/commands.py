"""`ocx merge`. It works only where the data folder is, and is no tool."""

import os

import click

from core.accounts import people
from core.cli import project_option, set_up_django, user_option
from core.mirror import lookup
from ocxlib.errors import OcxError

from . import merges


@click.command()
@click.argument("branch")
@click.option("--checkin", metavar="HASH", required=True, help="The branch's tip, as you reviewed it.")
@click.option("--onto", metavar="HASH", default="", help="Merge only if this is the target's tip.  [default: any]")
@project_option
@user_option
def merge(branch: str, checkin: str, onto: str, project: str | None, user: str | None) -> None:
    """Merge a branch into the one that it grew from. Exits with 1 if that is refused."""
    if os.environ.get("OCX_TOKEN", "").strip():
        raise OcxError(
            "No token can merge. Press Merge in the dashboard, or unset OCX_TOKEN and type this on the server."
        )
    set_up_django()

    merged, made = merges.merge(people.at_terminal(user, project), branch, lookup.hash_in(checkin), onto)
    click.echo(f"Merged {merged.name}, at {merged.tip[:10]}, into {merged.target} as check-in {made[:10]}.")
