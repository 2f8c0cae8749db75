"""Find values in a program's JSON by paths such as `item.text`."""

import json
from typing import Any

from .schemas import Text
from .strict_json import storable

Where = dict[Text, str | bool | int]


def at(value: Any, path: str) -> Any:
    """A step of * adds up the numbers under each key."""
    step, _, rest = path.partition(".")
    if not path or not isinstance(value, dict):
        return None if path else value
    if step != "*":
        return at(value.get(step), rest)
    numbers = [each for inner in value.values() if type(each := at(inner, rest)) in (int, float)]
    return sum(numbers) if numbers else None


def fits(value: Any, where: Where) -> bool:
    return all(at(value, path) == wanted for path, wanted in where.items())


def as_text(value: Any) -> str:
    """For a person. A list of texts, or of MCP's blocks of text, has one on each line."""
    parts = [at(each, "text") or each for each in value] if isinstance(value, list) else [value] * (value is not None)
    return storable(
        "\n".join(each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in parts)
    )
