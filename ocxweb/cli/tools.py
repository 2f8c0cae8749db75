"""A command for each tool, made from its description. For another machine's server, nothing here loads Django."""

import json
import os
import sys
from typing import Any

import click

from ocxlib.errors import OcxError
from ocxlib.tools import logins
from ocxlib.tools.client import Json, RemoteClient, ToolClient

from . import printer
from .loader import load, load_django

_TYPES: dict[str, type] = {"integer": int, "number": float}


def descriptions(wanted: str = "") -> list[Json]:
    """If `wanted` is a tool's name, the others may be left out."""
    if logins.server_url():
        return open_client().describe()
    load_django()
    return list(load("ocxweb.cli.local_tools:descriptions")(wanted))


def open_client(
    user: str | None = None, project: str | None = None, model: dict[str, bool] | None = None
) -> ToolClient:
    """`model` says that a model calls, and has the switches `local` and `memory_write` that its token would."""
    if url := logins.server_url():
        if user or any((model or {}).values()):
            option = "--user works" if user else "--local and --memory-write work"
            raise OcxError(f"{option} only on the server. Through {url} you act as your token says.")
        return RemoteClient(url, logins.token_for(url))
    if os.environ.get("OCX_TOKEN", "").strip():
        raise OcxError("OCX_TOKEN is set, but OCX_URL is not. Set it to the dashboard's address, or unset both.")
    load_django()
    client: ToolClient = load("ocxweb.cli.local_tools:open_client")(user, project, model)
    return client


def command(tool: Json) -> click.Command:
    fields, required = tool["input"]["properties"], tool["input"].get("required", [])
    slots = " ".join(name.upper() if name in required else f"[{name.upper()}]" for name in tool["positional"])
    parameters: list[click.Parameter] = [click.Argument(["words"], nargs=-1, metavar=slots)]
    parameters += [_option(name, field) for name, field in fields.items()]
    parameters += [
        click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."),
        click.Option(["--user", "as_user"], metavar="LOGIN", help="On the server: act as this person."),
    ]
    if tool["name"] == "create":
        text = "Print the log as it comes, and exit with 1 unless the run succeeds."
        parameters.append(click.Option(["--wait", "follow"], is_flag=True, help=text))

    if tool["name"] == "run":
        text = "RUN is a pattern: try it on this checkout's files, in a container here. Nothing is written to Fossil."
        parameters.append(click.Option(["--trial"], is_flag=True, help=text))

    def call(
        words: tuple[str, ...],
        as_json: bool,
        as_user: str | None,
        follow: bool = False,
        trial: bool = False,
        **given: Any,
    ) -> None:
        arguments = _arguments(tool, words, {name: value for name, value in given.items() if value is not None})
        client = open_client(as_user, arguments.get("project"))
        result = _trial(client, arguments, as_json) if trial else client.call(tool["name"], arguments)
        if follow:
            result = load("ocxweb.cli.follow:follow")(client, result, as_json)
        if as_json:
            click.echo(json.dumps(result, indent=2))
        elif not (follow or trial):
            printer.show(result)
        raise SystemExit(1 if result.get("ok") is False or (follow and result["outcome"] != "succeeded") else 0)

    return click.Command(tool["name"], params=parameters, callback=call, help=tool["description"])


def _kind(field: Json) -> str:
    return str(field["type"][0] if isinstance(field["type"], list) else field["type"])


def _option(name: str, field: Json) -> click.Option:
    text = field.get("description", "") + (f"  [default: {field['default']}]" if field.get("default") else "")
    spelling = [f"--{name.replace('_', '-')}"]
    if _kind(field) == "boolean":
        return click.Option(spelling, is_flag=True, default=None, help=text)
    return click.Option(
        spelling, type=_TYPES.get(_kind(field)), metavar="JSON" if _kind(field) == "object" else None, help=text
    )


def _arguments(tool: Json, words: tuple[str, ...], given: Json) -> Json:
    required = tool["input"].get("required", [])
    free = [name for name in tool["positional"] if name not in given]
    if len(words) > len(free):
        raise click.UsageError(f'"{words[len(free)]}" is one argument too many. Put text with spaces in quotes.')
    chosen = sorted(free, key=lambda name: name not in required)[: len(words)]
    given |= dict(zip((name for name in free if name in chosen), words, strict=True))
    if missing := [name for name in required if name not in given]:
        raise click.UsageError(
            f"{missing[0].upper()} is missing. {tool['input']['properties'][missing[0]]['description']}"
        )
    for name, value in given.items():
        if value == "-":
            try:
                given[name] = sys.stdin.buffer.read().decode("utf-8-sig")
            except UnicodeDecodeError as error:
                advice = "Hand in a check-in instead" if name == "patch" else "Convert it first"
                raise OcxError(f"Standard input is not UTF-8, at byte {error.start}. {advice}.") from error
        if _kind(tool["input"]["properties"][name]) == "object":
            try:
                given[name] = json.loads(given[name])
            except ValueError as error:
                raise click.UsageError(f"--{name} must be JSON, in single quotes: {error}.") from error
    return given


def _trial(client: ToolClient, arguments: Json, as_json: bool) -> Json:
    if sys.platform != "linux":
        raise OcxError("A trial runs on your own machine, and needs Linux. Push a branch, and use create.")
    planned = client.call("read_plan", {"pattern": arguments["run"], "project": arguments.get("project")})
    result = dict(load("nodes.trial_command:here")(planned, as_json))
    printer.echo(f"The trial {result['outcome']}. {result['note'] or ''}".strip(), err=True)
    return result
