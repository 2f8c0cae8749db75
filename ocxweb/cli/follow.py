"""`ocx create --wait`: print a run's log as it comes."""

import time
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import urlencode

import click

from ocxlib import events
from ocxlib.tools.client import Json, RemoteClient, ToolClient

from . import printer


def follow(client: ToolClient, run: Json, as_json: bool) -> Json:
    """Returns the run once it has ended. With --json, standard output is left for that."""
    named = {"run": run["id"], "project": run["project"]}
    click.echo(f"Run {run['id'][:10]}: {run['url']}", err=True)
    changes = _from_stream(client, run) if isinstance(client, RemoteClient) else _from_redis(run)
    offset, told = 0, ""
    try:
        while True:
            chunk = client.call("log", named | {"offset": offset, "characters": 1_000_000})
            printer.echo(chunk["text"], err=as_json, nl=False)
            offset = chunk["next_offset"]
            if not chunk["more"]:
                break
            if chunk["state"] == "waiting" and told != (told := client.call("status", named)["run"]["note"] or ""):
                printer.echo(told, err=True)
            if offset == chunk["size"] or not chunk["text"]:
                next(changes)
    except KeyboardInterrupt:
        click.echo(f"\nThe run continues. To stop it: ocx stop {run['id'][:10]} --project {run['project']}", err=True)
        raise SystemExit(130) from None
    run = dict(client.call("status", named)["run"])
    printer.echo(f"Run {run['id'][:10]}: {run['outcome']}. {run['note'] or ''}".strip(), err=True)
    if blocked := chunk.get("blocked"):
        printer.echo(f"Blocked hosts: {', '.join(blocked)}. An admin can allow one at {run['url']}", err=True)
    return run


def _from_stream(client: RemoteClient, run: Json) -> Iterator[None]:
    """Yields at each event, and after each break. The stream watches the log's last byte, its size and its state."""
    page = f"/api/v1/runs/{run['id']}/log/?{urlencode({'project': run['project'], 'offset': -1})}"
    while True:
        with (
            suppress(OSError, HTTPException),
            client.open(f"{events.STREAM_PATH}?{urlencode({'page': page})}") as lines,
        ):
            yield from (None for line in lines if line.startswith(b"event:"))
        time.sleep(1)
        yield


def _from_redis(run: Json) -> Iterator[None]:
    """On the server there is no token for the stream, and the web process may be down."""
    wanted = {events.EVERYTHING, events.NODES, events.run_log_topic(run["id"]), events.thread_topic(run["thread"])}
    return (None for topics in events.listen() if not topics or topics & wanted)
