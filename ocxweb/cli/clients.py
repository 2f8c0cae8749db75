"""`ocx mcp` and `ocx completion`."""

import json
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import click
from click.shell_completion import get_completion_class

from ocxlib.tools import mcp as protocol
from ocxlib.tools.client import Json, ToolClient

from . import tools

log = logging.getLogger(__name__)


@click.command()
@click.option("--user", metavar="LOGIN", help="On the server: act as this person.  [default: the first Setup user]")
@click.option("--local", is_flag=True, help="On the server: the model is your own, and may read the internal memory.")
@click.option("--memory-write", is_flag=True, help="On the server: it may add evidence to the memory.")
def mcp(user: str | None, **model: bool) -> None:
    """Serve the tools over MCP on standard input and output."""
    client, turn = tools.open_client(user, model=model), threading.Lock()

    def serve(line: bytes) -> None:
        if answer := _answer(client, line):
            with turn:
                click.echo(json.dumps(answer))

    # Threads, so that a call that waits holds up no other.
    with ThreadPoolExecutor(8) as threads:
        for line in sys.stdin.buffer:
            if line.strip():
                threads.submit(serve, line)


def _answer(client: ToolClient, line: bytes) -> Json | None:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return protocol.failure(None, protocol.PARSE_ERROR, "Send one JSON object on each line.")
    try:
        return protocol.answer(client, message)
    except Exception:
        log.exception("A call failed.")
        return protocol.failure(message.get("id"), protocol.INTERNAL_ERROR, "This is a bug in OCX.")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script. For bash: eval "$(ocx completion bash)" """
    if completer := get_completion_class(shell):
        click.echo(completer(context.find_root().command, {}, "ocx", "_OCX_COMPLETE").source())
