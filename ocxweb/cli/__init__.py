"""The `ocx` command, and the table of all its commands other than the tools."""

import difflib
import os
import sys
from typing import Any

import click

from ocxlib.errors import Corrupt, OcxError
from ocxlib.tools import logins
from ocxweb.versions import hand_over

from . import tools
from .loader import LazyCommand, load, load_django


def _load_for_service() -> None:
    os.environ.setdefault("OCX_LOG_LEVEL", "info")
    load_django()


def _load_for_preview() -> None:
    os.environ |= {"OCX_DATA": os.environ["OCX_APP_DATA"], "OCX_SCRATCH": "/tmp"}
    load_django("ocxweb.preview_settings")


_NODE_COMMANDS = [
    LazyCommand("add", "nodes.commands:add", load_django, "Register a node, and print its token."),
    LazyCommand("pause", "nodes.commands:pause", load_django, "Have a node take no new run."),
    LazyCommand("resume", "nodes.commands:resume", load_django, "Have a paused node take runs again."),
    LazyCommand("remove", "nodes.commands:remove", load_django, "Remove a node and revoke its token."),
    LazyCommand("up", "nodes.worker.main:up", None, "Run a node."),
]
# What one version of OCX asks of another. Any later one must still answer these.
_UPGRADE_STEPS = [
    LazyCommand("parts", "ocxweb.cli.up:restarted_services"),
    LazyCommand("keep", "ocxweb.cli.upgrade_step:keep", load_django),
    LazyCommand("take-over", "ocxweb.cli.upgrade_step:take_over", load_django),
    LazyCommand("copy", "ocxweb.cli.upgrade_step:copy", load_django),
    LazyCommand("preview", "ocxweb.cli.upgrade_step:preview", _load_for_preview),
]
_COMMANDS = [
    LazyCommand("up", "ocxweb.cli.up:up", None, "Attach repositories, then start and supervise everything."),
    LazyCommand("doctor", "ocxweb.cli.doctor:doctor", None, "Check this machine and the attached projects."),
    LazyCommand("token", "ocxweb.cli.server:token", load_django, "Print a new API token for a person."),
    LazyCommand("login", "ocxweb.cli.login:login", None, "Sign in to a server, and keep its token."),
    LazyCommand("logout", "ocxweb.cli.login:logout", None, "Revoke and forget that token."),
    LazyCommand(
        "reset-password", "core.accounts.commands:reset_password", load_django, "Print a link to choose a password."
    ),
    LazyCommand("rebuild", "ocxweb.cli.server:rebuild", load_django, "Rebuild the mirror from Fossil."),
    click.Group("node", _NODE_COMMANDS, help="Add, start, pause and remove nodes."),
    LazyCommand("secret", "nodes.secret_commands:secret", None, "Keep secrets on this node."),
    LazyCommand("home", "nodes.secret_commands:home", None, "Keep lasting folders on this node."),
    LazyCommand("merge", "changes.commands:merge", load_django, "Merge a branch through its target's gate."),
    LazyCommand("accept", "releases.commands:accept", load_django, "Serve a staged release."),
    LazyCommand("reject", "releases.commands:reject", load_django, "Rule a staged release out, with a reason."),
    LazyCommand("rollback", "releases.commands:rollback", load_django, "Serve an earlier accepted release."),
    LazyCommand("app", "releases.app_commands:app", load_django, "Run a command in an app, or read its log."),
    LazyCommand("mcp", "ocxweb.cli.clients:mcp", None, "Serve the tools over MCP on standard input and output."),
    LazyCommand("completion", "ocxweb.cli.clients:completion", None, "Print a shell's completion script."),
    LazyCommand("project", "gitbridge.commands:project", load_django, "Import projects from git."),
    LazyCommand(
        "pack", "knowledge.commands:pack", load_django, "Import a folder of documents as a pack, or remove one."
    ),
    LazyCommand("backup", "ops.commands:backup", load_django, "Write a backup to one file."),
    LazyCommand("restore", "ops.restore_command:restore", None, "Fill an empty data folder from a backup."),
    LazyCommand("init", "ocxweb.cli.up:init", None, "Migrate and attach as `ocx up` does, and start nothing."),
    LazyCommand("serve", "ocxweb.cli.up:serve", None, "Run only the dashboard, the APIs and the apps."),
    LazyCommand("proxy", "ocxweb.cli.up:proxy", None, "Run only the proxy."),
    LazyCommand("web", "ocxweb.web_server:web", _load_for_service, "Run only the dashboard and the APIs."),
    LazyCommand("app-host", "ocxweb.app_host:app_host", None, "Run only the app host."),
    LazyCommand("sync", "ocxweb.workers:sync", _load_for_service, "Run only the sync worker."),
    LazyCommand("worker", "ocxweb.workers:worker", _load_for_service, "Run only the server's Celery worker."),
    LazyCommand("fossil", "ocxweb.cli.up:fossil", None, "Run only Fossil's server."),
    # The steps of `ocx up`. They are hidden, and private.
    LazyCommand("prepare", "ocxweb.cli.prepare:prepare", load_django),
    LazyCommand("first-run", "ocxweb.starter.commands:first_run", load_django),
    LazyCommand("first-release", "ocxweb.starter.commands:first_release", load_django),
    click.Group("upgrade-step", _UPGRADE_STEPS, hidden=True),
]


class _Commands(click.Group):
    error = ""
    """Why the tools could not be listed."""
    _known: dict[str, click.Command] = {}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            "".join(args).encode()
            hand_over(sys.argv[1:])
        except UnicodeEncodeError:  # Python keeps bytes that it cannot decode as lone surrogates
            encoding = sys.getfilesystemencoding()
            ctx.fail(f"An argument is not valid {encoding} text. Give it in UTF-8, and set LC_ALL=C.UTF-8.")
        except OcxError as error:
            raise click.ClickException(str(error)) from error
        return super().parse_args(ctx, args)

    def _tools(self, wanted: str = "") -> dict[str, click.Command]:
        """All of them, unless `wanted` is one: describing the others would only take time."""
        if wanted not in self._known and not self.error:
            try:
                self._known = self._known | {tool["name"]: tools.command(tool) for tool in tools.descriptions(wanted)}
            except OcxError as error:
                self.error = str(error)
        return self._known

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self._tools()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.lower()
        tool = name.replace("-", "_")
        return self.commands.get(name) or self._tools(tool).get(tool)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not ctx.resilient_parsing and not self.get_command(ctx, args[0]):
            if self.error:
                raise OcxError(self.error)
            meant = difflib.get_close_matches(args[0], self.list_commands(ctx), 1)
            hint = f" Did you mean {meant[0]}?" if meant else ""
            if args[0].lower().startswith("brain") and logins.server_url():  # the server lists none of those
                hint += " One that writes the memory needs a token made with --memory-write."
            ctx.fail(f'There is no command "{args[0]}".{hint}')
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in (("Tools", self._tools()), ("Other commands", self.commands)):
            rows = [
                (name, each.get_short_help_str(formatter.width - 18))
                for name, each in commands.items()
                if not each.hidden
            ]
            with formatter.section(title):
                formatter.write_dl(rows) if rows else formatter.write_text(self.error)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            said, full = str(error) * isinstance(error, OcxError | Corrupt), _full_disks(error)
            if not full and "core.cli" in sys.modules and load("core.outages:is_of_database")(error):
                said = load("core.cli:database_advice")(error)
            if not (said or full):
                raise
            raise click.ClickException(f"{said} {full}".strip()) from error


def _full_disks(error: Exception) -> str:
    """Those of this machine, if they are the cause."""
    if sys.platform != "linux":
        return ""
    disks = load("ocxlib.disks")
    return " ".join(map(disks.describe, disks.full())) if disks.is_cause_of(error) else ""


@click.group(cls=_Commands, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ocx")
def main() -> None:
    """OCX: a post in Fossil starts a run in a container, and the answer lands on the same thread.

    The tools work on the server, or from anywhere after `ocx login URL` or with OCX_URL and OCX_TOKEN set. In a
    checkout they work on its project. An argument of - is read from standard input.
    """
