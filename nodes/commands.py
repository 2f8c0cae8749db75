"""`ocx node ...`"""

import os
from typing import TYPE_CHECKING

import click

from core.cli import set_up_django, user_option
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import plain_name
from ocxlib.tools.client import ALLOW_HTTP

if TYPE_CHECKING:
    from core.accounts.people import Actor


@click.group()
def node() -> None:
    """Add, start, pause and remove nodes."""


def _admin(user: str | None) -> "Actor":
    set_up_django()
    from core.accounts import people

    return people.admin_at_terminal(user)


@node.command()
@click.argument("name")
@click.option("--label", "labels", multiple=True, help="Something that the node offers. May be repeated.")
@click.option("--slots", type=click.IntRange(0, 256), help="How many runs it takes at once.  [default: 2]")
@user_option
def add(name: str, labels: tuple[str, ...], slots: int | None, user: str | None) -> None:
    """Register a node, and print its token. For a known node, the token replaces the old one."""
    admin = _admin(user)
    from . import registry

    if plain_name(name) == registry.LOCAL:
        raise OcxError("`ocx up` runs the node local itself. Choose another name.")
    each_label = [label for typed in labels for label in typed.split(",") if label.strip()]
    click.echo(registry.add(name, user=admin.login, labels=each_label or None, slots=slots))


def _pausing(verb: str, paused: bool, text: str) -> None:
    @node.command(verb, help=text)
    @click.argument("name")
    @user_option
    def command(name: str, user: str | None) -> None:
        admin = _admin(user)
        from . import registry

        registry.set_paused(registry.named(name), admin.login, paused)


_pausing("pause", True, "Have a node take no new run. It finishes those that it has.")
_pausing("resume", False, "Have a paused node take runs again.")


@node.command()
@click.argument("name")
@user_option
def remove(name: str, user: str | None) -> None:
    """Remove a node and revoke its token. Its runs end as lost."""
    admin = _admin(user)
    from . import registry

    registry.remove(registry.named(name), admin.login)


@node.command()
@click.option("--allow-http", is_flag=True, help="Send the token in the clear, to an http:// address elsewhere.")
@click.option("--follow", is_flag=True, envvar="OCX_FOLLOW", help="Run whichever release of OCX the server runs.")
def up(allow_http: bool, follow: bool) -> None:
    """Run a node, with the server's address in OCX_URL and the node's token in OCX_TOKEN.

    It stores both, so later starts need neither. SIGTERM or Ctrl-C lets its runs finish.
    """
    from ocxlib import host_checks

    from . import wire
    from .worker import main

    if problems := host_checks.program_problems(for_server=False):
        raise OcxError(" ".join(problems))
    os.environ.update({ALLOW_HTTP: "1"} if allow_http else {})
    os.environ.update({wire.FOLLOWS: "1"} if follow else {})
    os.environ.setdefault("OCX_LOG_LEVEL", "info")
    main.run(*(os.environ.get(name, "").strip() for name in ("OCX_URL", "OCX_TOKEN", "OCX_JOIN_TOKEN")))
