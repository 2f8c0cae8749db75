"""The `ocx` command. Each subcommand is imported only when it is used, and Django only if it needs it."""

import pkgutil
from typing import Any

import click

from ocxweb.errors import OcxError

_COMMANDS = {
    "up": "ocxweb.cli.up:up",
    "doctor": "nodes.doctor:doctor",
    "token": "ocxweb.cli.server:token",
    "rebuild": "ocxweb.cli.server:rebuild",
    "audit": "ocxweb.cli.server:audit",
    "node": "nodes.commands:node",
    "accept": "releases.commands:accept",
    "rollback": "releases.commands:rollback",
    # The steps and parts of `ocx up`. They are hidden, and private.
    "sync": "ocxweb.cli.server:sync",
    "prepare": "nodes.commands:prepare",
    "first-run": "runs.commands:first_run",
    "first-release": "releases.commands:first_release",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(_COMMANDS[cmd_name]) if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OcxError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ocx")
def main() -> None:
    """OCX: a post in Fossil starts a run in a container, and the answer lands on the same thread."""
