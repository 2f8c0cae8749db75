"""Define tools, describe them, and call one for a caller."""

import difflib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Annotated, Any, TypeVar, get_type_hints

from django.utils.module_loading import autodiscover_modules
from pydantic import BaseModel, ConfigDict, Field, create_model

from ocxweb.accounts.callers import Caller
from ocxweb.errors import NotFound, OcxError
from ocxweb.protocol.shapes import Invalid, StrictShape
from ocxweb.protocol.strict_json import cleaned, nests_too_deep

from .doors import Json

Function = TypeVar("Function", bound=Callable[..., BaseModel])
_PROJECT = Annotated[str, Field(description="The project's name. By default the home project, or the token's.")]
_tools: dict[str, "Tool"] = {}


class _Arguments(StrictShape):
    """Lax about types, since a form, a shell and a small model all write "5" for 5."""

    model_config = ConfigDict(strict=False, coerce_numbers_to_str=True)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    function: Callable[..., BaseModel]
    arguments: type[_Arguments]
    result: type[BaseModel]
    writes: bool
    positional: tuple[str, ...]

    def describe(self) -> Json:
        given = _plain(self.arguments.model_json_schema())
        for name, field in given["properties"].items():
            if name not in given.get("required", ()):
                field["type"] = [field["type"], "null"] if isinstance(field["type"], str) else field["type"]
        output = _plain(self.result.model_json_schema(mode="serialization"))
        about = {"read_only": not self.writes, "positional": list(self.positional)}
        return {"name": self.name, "description": self.description, "input": given, "output": output, **about}

    def call(self, caller: Caller, arguments: object) -> Json:
        if not isinstance(arguments, dict) or nests_too_deep(arguments):
            raise OcxError(f"The arguments of {self.name} must be a flat JSON object, such as {{}}.")
        try:
            given = dict(self.arguments.read(cleaned(arguments)))
        except Invalid as fault:
            cause = str(fault).replace("the block", "the call")
            raise OcxError(f"The arguments of {self.name} are not valid: {cause}. Correct them.") from fault
        actor = caller.actor(given.pop("project"), writing=self.writes)
        return self.function(actor, **given).model_dump(mode="json")


def tool(*, writes: bool = False, positional: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """The function takes an Actor, then its arguments. Its docstring is what an agent reads.

    On the command line the required arguments are positional, unless `positional` names others.
    """

    def register(function: Function) -> Function:
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())[1:]
        fields: dict[str, Any] = {
            each.name: (hints[each.name], ... if each.default is each.empty else each.default) for each in parameters
        }
        arguments = create_model(function.__name__, __base__=_Arguments, **fields, project=(_PROJECT, ""))
        required = tuple(each.name for each in parameters if each.default is each.empty)
        description = " ".join((function.__doc__ or "").split())
        name = function.__name__
        _tools[name] = Tool(name, description, function, arguments, hints["return"], writes, positional or required)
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


@dataclass(frozen=True)
class LocalDoor:
    caller: Caller

    def describe(self) -> list[Json]:
        return descriptions()

    def call(self, name: str, arguments: object) -> Json:
        return find(name).call(self.caller, arguments)


def _plain(schema: Json) -> Json:
    """With no references, titles or needless unions: many clients follow none, and all pay for each word."""
    definitions = schema.pop("$defs", {})

    def plain(node: Json) -> Json:
        if "$ref" in node:
            return plain(definitions[node["$ref"].rpartition("/")[2]] | {k: v for k, v in node.items() if k != "$ref"})
        node = {key: value for key, value in node.items() if key != "title"}
        if len(choices := node.get("anyOf", ())) == 2 and choices[1] == {"type": "null"}:
            only = plain(choices[0])
            only |= {"type": [only["type"], "null"]} | ({"enum": [*only["enum"], None]} if "enum" in only else {})
            return only | {key: value for key, value in node.items() if key != "anyOf"}
        if "items" in node:
            node["items"] = plain(node["items"])
        if "properties" in node:
            node["properties"] = {name: plain(each) for name, each in node["properties"].items()}
        return node

    return {key: value for key, value in plain(schema).items() if key != "description"}
