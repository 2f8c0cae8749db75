"""How a node finds its server: from its variables the first time, and from its own folder after that."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from pydantic import BaseModel

from nodes import wire
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.tools.client import ALLOW_HTTP, allows_http

from .client import Client, UnknownToken, Unreachable, WrongVersion
from .context import NodeContext

Answer = TypeVar("Answer")
_FILE = "credentials.json"
log = logging.getLogger(__name__)


class Credentials(BaseModel):
    url: str
    token: str
    allow_http: bool = False
    projects: list[str] = []
    """The home project first."""


def stored() -> dict[str, Credentials]:
    """By node."""
    found = {}
    for path in sorted(paths.inside("nodes").glob(f"*/{_FILE}")):
        with suppress(ValueError):
            found[path.parent.name] = Credentials.model_validate_json(path.read_bytes())
    return found


def enter(url: str, token: str, join_token: str) -> tuple[NodeContext, wire.Welcome, paths.Lock]:
    failure = "Set OCX_URL to the dashboard's address, and OCX_TOKEN to a token from `ocx node add NAME`."
    running: list[str] = []
    for given in _choices(url, token, join_token, running):
        if given.allow_http:
            os.environ[ALLOW_HTTP] = "1"
        try:
            welcome = _with_retries(Client(given.url, given.token).hello)
        except UnknownToken as error:
            failure = str(error)
            continue
        context = NodeContext(welcome.name, given.url, given.token)
        if not (lock := paths.Lock.if_free(context.folder / "lock")):
            failure = f"Node {context.name} is already running with this data folder. Stop it first."
            running.append(context.name)
            continue
        if context.name != wire.LOCAL:
            given.allow_http, given.projects = allows_http(), [source.project for source in welcome.sources]
            paths.write_privately(context.folder / _FILE, given.model_dump_json())
        return context, welcome, lock
    raise OcxError(failure)


def _choices(url: str, token: str, join_token: str, running: list[str]) -> Iterator[Credentials]:
    """The caller adds to `running` as it goes."""
    if token:
        yield from [Credentials(url=url, token=token)] * bool(url)
        return
    for known in stored().values():
        yield known.model_copy(update={"url": url or known.url})
    if url and join_token:
        yield Credentials(url=url, token=_with_retries(partial(Client(url, join_token).join, running)).token)


def _with_retries(call: Callable[[], Answer]) -> Answer:
    warn_at = time.monotonic() + 5
    while True:
        try:
            return call()
        except (UnknownToken, WrongVersion):
            raise
        except Unreachable as error:
            if time.monotonic() > warn_at:
                warn_at += 60
                log.warning("Waiting for the server. %s", error)
            time.sleep(0.2)
