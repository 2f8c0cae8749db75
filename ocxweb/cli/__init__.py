"""The `ocx` command. Each subcommand is imported only when it is used, and Django only if it needs it."""

import difflib
import pkgutil
import sys
from typing import Any

import click

from ocxlib.errors import OcxError
from ocxweb.versions import hand_over

_COMMANDS = {
    "up": "ocxweb.cli.up:up",
    "doctor": "ocxweb.cli.doctor:doctor",
    "token": "ocxweb.cli.server:token",
    "rebuild": "ocxweb.cli.server:rebuild",
    "node": "nodes.commands:node",
    "secret": "nodes.secret_commands:secret",
    "home": "nodes.secret_commands:home",
    "merge": "runs.commands:merge",
    "accept": "releases.commands:accept",
    "rollback": "releases.commands:rollback",
    "mcp": "ocxweb.cli.clients:mcp",
    "completion": "ocxweb.cli.clients:completion",
    "project": "gitbridge.commands:project",
    "pack": "knowledge.commands:pack",
    "backup": "ops.commands:backup",
    "restore": "ops.commands:restore",
    "init": "ocxweb.cli.up:init",
    "serve": "ocxweb.cli.up:serve",
    "sync": "ocxweb.cli.up:sync",
    "worker": "ocxweb.cli.up:worker",
    "fossil": "ocxweb.cli.up:fossil",
    # The steps of `ocx up`. They are hidden, and private.
    "prepare": "ocxweb.cli.up:prepare",
    "server-parts": "ocxweb.cli.up:server_parts",
    "first-run": "ocxweb.starter.commands:first_run",
    "first-release": "ocxweb.starter.commands:first_release",
    "upgrade-step": "ocxweb.cli.upgrade_step:step",
}


class _Commands(click.Group):
    fault = ""
    """Why the tools could not be listed."""
    _known: dict[str, click.Command] = {}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            hand_over(sys.argv[1:])
        except OcxError as error:
            raise click.ClickException(str(error)) from error
        return super().parse_args(ctx, args)

    def _tools(self, wanted: str = "") -> dict[str, click.Command]:
        """All of them, unless `wanted` is one: describing the others would only take time."""
        from . import tools

        if wanted not in self._known and not self.fault:
            try:
                self._known = self._known | {tool["name"]: tools.command(tool) for tool in tools.descriptions(wanted)}
            except OcxError as error:
                self.fault = str(error)
        return self._known

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS, *self._tools()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.lower()
        tool = name.replace("-", "_")
        return pkgutil.resolve_name(_COMMANDS[name]) if name in _COMMANDS else self._tools(tool).get(tool)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not ctx.resilient_parsing and not self.get_command(ctx, args[0]):
            if self.fault:
                raise OcxError(self.fault)
            meant = difflib.get_close_matches(args[0], self.list_commands(ctx), 1)
            ctx.fail(f'There is no command "{args[0]}".' + (f" Did you mean {meant[0]}?" if meant else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in (("Tools", self._tools()), ("Other commands", _COMMANDS)):
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            rows = [
                (name, each.get_short_help_str(formatter.width - 18))
                for name, each in commands.items()
                if not each.hidden
            ]
            with formatter.section(title):
                formatter.write_dl(rows) if rows else formatter.write_text(self.fault)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OcxError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ocx")
def main() -> None:
    """OCX: a post in Fossil starts a run in a container, and the answer lands on the same thread.

    The tools work on the server, or from anywhere with OCX_URL and OCX_TOKEN set. An argument of - is read from
    standard input.
    """
