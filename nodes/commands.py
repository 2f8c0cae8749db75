"""`ocx node ...`"""

import os

import click

from ocxweb.cli.common import set_up_django, user_option
from ocxweb.errors import OcxError
from ocxweb.site import ADDRESS_VARIABLES, Site


@click.group()
def node() -> None:
    """Add and start nodes."""


@node.command()
@click.argument("name")
@click.option("--label", "labels", multiple=True, help="Something that the node offers. May be repeated.")
@click.option("--slots", type=click.IntRange(0, 256), help="How many runs it takes at once.  [default: 2]")
@user_option
def add(name: str, labels: tuple[str, ...], slots: int | None, user: str | None) -> None:
    """Register a node, and print its token. For a known node, the token replaces the old one."""
    set_up_django()
    from ocxweb.accounts import people

    from . import registry

    if name.strip().lower() == registry.LOCAL:
        raise OcxError("`ocx up` runs the node local itself. Choose another name.")
    admin = people.admin_at_terminal(user)
    click.echo(registry.add(name, user=admin.login, labels=list(labels) or None, slots=slots))


@node.command()
def up() -> None:
    """Run a node, with the server's address in OCX_URL and the node's token in OCX_TOKEN."""
    from .worker import main

    url, token = (os.environ.get(name, "").strip() for name in ("OCX_URL", "OCX_TOKEN"))
    if not url or not token:
        raise OcxError("Set OCX_URL to the dashboard's address, and OCX_TOKEN to a token from `ocx node add NAME`.")
    main.run(url, token)


@click.command(hidden=True)
@click.argument("wanted")
@click.argument("slots", type=int, required=False)
def prepare(wanted: str, slots: int | None) -> None:
    """Everything that `ocx up` needs Django for, before any part starts."""
    os.environ.update({name: os.environ.get(name, "") for name in ADDRESS_VARIABLES})  # not those of the last start
    set_up_django(migrate=True, needs_project=False)
    from . import preparing

    preparing.prepare(Site.model_validate_json(wanted), slots)
