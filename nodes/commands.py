"""The `ocx node` commands that work on the server. `ocx node up` is in `worker/main.py`."""

import click

from core.accounts import people
from core.accounts.people import Actor
from core.cli import set_up_django, user_option
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import plain_name

from . import registry


def _admin(user: str | None) -> Actor:
    set_up_django()

    return people.admin_at_terminal(user)


@click.command()
@click.argument("name")
@click.option("--label", "labels", multiple=True, help="Something that the node offers. May be repeated.")
@click.option("--slots", type=click.IntRange(0, 256), help="How many runs it takes at once.  [default: 2]")
@user_option
def add(name: str, labels: tuple[str, ...], slots: int | None, user: str | None) -> None:
    """Register a node, and print its token. For a known node, the token replaces the old one."""
    admin = _admin(user)

    if plain_name(name) == registry.LOCAL:
        raise OcxError("`ocx up` runs the node local itself. Choose another name.")
    each_label = [label for typed in labels for label in typed.split(",") if label.strip()]
    click.echo(registry.add(name, user=admin.login, labels=each_label or None, slots=slots))


@click.command()
@click.argument("name")
@user_option
def pause(name: str, user: str | None) -> None:
    """Have a node take no new run. It finishes those that it has."""
    admin = _admin(user)
    registry.set_paused(registry.named(name), admin.login, True)


@click.command()
@click.argument("name")
@user_option
def resume(name: str, user: str | None) -> None:
    """Have a paused node take runs again."""
    admin = _admin(user)
    registry.set_paused(registry.named(name), admin.login, False)


@click.command()
@click.argument("name")
@user_option
def remove(name: str, user: str | None) -> None:
    """Remove a node and revoke its token. Its runs end as lost."""
    admin = _admin(user)

    registry.remove(registry.named(name), admin.login)
