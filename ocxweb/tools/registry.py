"""Define tools, describe them, and call one for a caller."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Annotated, Protocol, TypeVar

from django.utils.module_loading import autodiscover_modules
from pydantic import BaseModel, Field

from ocxweb.accounts.callers import Caller
from ocxweb.accounts.people import Actor
from ocxweb.errors import NotFound
from ocxweb.protocol.strict_json import cleaned

from .defining import Tool, define
from .doors import Json

Function = TypeVar("Function", bound=Callable[..., BaseModel])
_PROJECT = Annotated[str, Field(description="The project's name. By default the home project, or the token's.")]
_tools: dict[str, Tool] = {}


def tool(*, writes: bool = False, positional: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """The function takes an Actor, then its arguments. Its docstring is what an agent reads.

    On the command line the required arguments are positional, unless `positional` names others.
    """

    def register(function: Function) -> Function:
        _tools[function.__name__] = define(function, writes=writes, positional=positional, project=(_PROJECT, ""))
        return function

    return register


@cache
def all_tools() -> dict[str, Tool]:
    for module in ("conversing", "reading", "checking"):
        import_module(f"ocxweb.tools.{module}")
    autodiscover_modules("tools")
    return dict(sorted(_tools.items()))


@cache
def descriptions() -> list[Json]:
    return [each.describe() for each in all_tools().values()]


def find(name: str) -> Tool:
    tools, plain = all_tools(), name.strip().lower().replace("-", "_")
    if plain not in tools:
        meant = difflib.get_close_matches(plain[:80], tools, 1)
        hint = f"Did you mean {meant[0]}?" if meant else f"The tools are {', '.join(tools)}."
        raise NotFound(f'There is no tool "{cleaned(name[:80])}". {hint}')
    return tools[plain]


class Acting(Protocol):
    def actor(self, project: str = "", *, writing: bool = False) -> Actor: ...


def call(tool: Tool, caller: Acting, arguments: object) -> Json:
    given = tool.read(arguments)
    return tool.call(caller.actor(given.pop("project"), writing=tool.writes), given)


@dataclass(frozen=True)
class LocalDoor:
    caller: Caller

    def describe(self) -> list[Json]:
        return descriptions()

    def call(self, name: str, arguments: object) -> Json:
        return call(find(name), self.caller, arguments)
