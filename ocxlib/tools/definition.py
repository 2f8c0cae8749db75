"""Make a tool from a typed function. No Django, so that a node can have tools of its own."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, create_model

from ocxlib.errors import OcxError
from ocxlib.protocol.schemas import Invalid, StrictSchema
from ocxlib.protocol.strict_json import cleaned, nests_too_deep

from .client import Json


class _Arguments(StrictSchema):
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

    def read(self, arguments: object) -> Json:
        if not isinstance(arguments, dict) or nests_too_deep(arguments):
            raise OcxError(f"The arguments of {self.name} must be a flat JSON object, such as {{}}.")
        try:
            return dict(self.arguments.read(cleaned(arguments)))
        except Invalid as error:
            cause = str(error).replace("the block", "the call")
            raise OcxError(f"The arguments of {self.name} are not valid: {cause}. Correct them.") from error

    def call(self, subject: object, given: Json) -> Json:
        return self.function(subject, **given).model_dump(mode="json")


def define(
    function: Callable[..., BaseModel], *, writes: bool, positional: tuple[str, ...] = (), **shared: Any
) -> Tool:
    """Its first parameter is no argument. `shared` are arguments that the caller handles."""
    hints = get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())[1:]
    fields: dict[str, Any] = {
        each.name: (hints[each.name], ... if each.default is each.empty else each.default) for each in parameters
    }
    arguments = create_model(function.__name__, __base__=_Arguments, **fields, **shared)
    required = tuple(each.name for each in parameters if each.default is each.empty)
    description = " ".join((function.__doc__ or "").split())
    return Tool(function.__name__, description, function, arguments, hints["return"], writes, positional or required)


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
