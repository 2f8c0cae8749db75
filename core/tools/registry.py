"""Define tools, describe them, and call one for a caller."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Annotated, Protocol, TypeVar

from django.utils.module_loading import autodiscover_modules
from pydantic import BaseModel, Field

from core.accounts.callers import Caller
from core.accounts.people import Actor
from core.mirror import lookup, snapshot
from ocxlib.errors import NotAllowed, NotFound
from ocxlib.protocol.strict_json import cleaned
from ocxlib.tools.client import Json
from ocxlib.tools.definition import Tool, define

Function = TypeVar("Function", bound=Callable[..., BaseModel])
_PROJECT = Annotated[str, Field(description="The project's name. By default the home project, or the token's.")]
_PROSE = ("text", "prompt", "title", "note", "patch", "query", "question")
_tools: dict[str, Tool] = {}
_memory_writers: set[str] = set()


def tool(
    *, writes: bool = False, writes_memory: bool = False, positional: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """The function takes an Actor, then its arguments. Its docstring is what an agent reads.

    On the command line the required arguments are positional, unless `positional` names others. A tool that
    `writes_memory` is offered only in write mode.
    """

    def register(function: Function) -> Function:
        name, changes = function.__name__, writes or writes_memory
        _tools[name] = define(function, writes=changes, positional=positional, project=(_PROJECT, ""))
        _memory_writers.update([name] * writes_memory)
        return function

    return register


@cache
def all_tools() -> dict[str, Tool]:
    for module in ("thread_tools", "file_tools", "audit_tools"):
        import_module(f"core.tools.{module}")
    autodiscover_modules("tools")
    return dict(sorted(_tools.items()))


@cache
def descriptions(writes_memory: bool = True) -> list[Json]:
    return [each.describe() for name, each in all_tools().items() if writes_memory or name not in _memory_writers]


def find(name: str) -> Tool:
    tools, plain = all_tools(), name.strip().lower().replace("-", "_")
    if plain in ("accept", "reject", "rollback"):
        raise NotFound("Only a person accepts, rejects or rolls back a release. Give them the review_url from `stage`.")
    if plain == "merge":
        raise NotFound("Only a person merges. Give them the url from `read_change`.")
    if plain not in tools:
        meant = difflib.get_close_matches(plain[:80], tools, 1)
        hint = f"Did you mean {meant[0]}?" if meant else f"The tools are {', '.join(tools)}."
        raise NotFound(f'There is no tool "{cleaned(name[:80])}". {hint}')
    return tools[plain]


class ActorSource(Protocol):
    def actor(self, project: str = "", *, writing: bool = False) -> Actor: ...


def call(tool: Tool, caller: ActorSource, arguments: object) -> Json:
    attempt = partial(_call, tool, caller, arguments)
    return attempt() if tool.writes else snapshot.as_fallback(attempt)


def _call(tool: Tool, caller: ActorSource, arguments: object) -> Json:
    given = tool.read(arguments)
    actor = caller.actor(_project(given.pop("project"), given), writing=tool.writes)
    if tool.name in _memory_writers and not actor.clearance.writes:
        how = (
            'An admin can set its pattern\'s "memory" to "write".'
            if actor.run
            else "Use a token made with --memory-write."
        )
        raise NotAllowed(f"{tool.name} needs write mode. {how}")
    if snapshot.is_open() and given.get("wait"):
        given["wait"] = 1  # nothing changes there, and the caller may have waited already
    with actor.project.whole(writing=tool.writes):
        return tool.call(actor, given)


def _project(named: str, given: Json) -> str:
    ids = [value for name, value in given.items() if isinstance(value, str) and name not in _PROSE]
    return lookup.one_project([named, getattr(given.get("context"), "project", "")], ids)


@dataclass(frozen=True)
class LocalClient:
    caller: Caller

    def describe(self) -> list[Json]:
        return descriptions(self.caller.clearance.writes)

    def call(self, name: str, arguments: object) -> Json:
        return call(find(name), self.caller, arguments)
