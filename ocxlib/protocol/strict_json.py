"""Read a block's JSON strictly, and say in plain words what is wrong with it."""

import json
import math
import re
from typing import Any, NoReturn

from .constants import JSON_DEPTH

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_CURLY = "\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb"
TOO_DEEP = f"its JSON is nested more than {JSON_DEPTH} levels deep"


class BadJson(ValueError):
    def __init__(self, cause: str, line: int = 1) -> None:
        self.cause, self.line = cause, line


def storable(text: str) -> str:
    """Replaces NUL and halves of characters, which neither a database nor a command line can hold."""
    return text if text.isascii() and "\0" not in text else _UNSTORABLE.sub("\ufffd", text)


def loads(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_object, parse_constant=_no_number, parse_float=_finite)
    except json.JSONDecodeError as error:
        raise _explained(error) from error
    except _RepeatedKey as error:
        starts = [found.start() for found in re.finditer(re.escape(json.dumps(error.args[0])) + r"\s*:", text)]
        line = text.count("\n", 0, starts[-1] if starts else 0) + 1
        raise BadJson(f'the key "{storable(error.args[0][:80])}" is repeated', line) from error
    except RecursionError as error:
        raise BadJson(TOO_DEEP) from error
    except ValueError as error:
        raise BadJson("it holds a number that JSON does not allow, or one that is too large") from error


def nests_too_deep(value: Any, room: int = JSON_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return room == 0 or any(nests_too_deep(each, room - 1) for each in inner)


def cleaned(value: Any) -> Any:
    """The same value with storable text. Its depth must have been checked."""
    if isinstance(value, dict):
        return {storable(key): cleaned(each) for key, each in value.items()}
    if isinstance(value, list):
        return [cleaned(each) for each in value]
    return storable(value) if isinstance(value, str) else value


class _RepeatedKey(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise _RepeatedKey(key)
        found[key] = value
    return found


def _no_number(text: str) -> NoReturn:
    raise ValueError(text)


def _finite(text: str) -> float:
    return float(text) if math.isfinite(float(text)) else _no_number(text)


def _explained(error: json.JSONDecodeError) -> BadJson:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    line, here = error.lineno, rest[:1]
    line_so_far = before.rpartition("\n")[2]
    if re.match(r",\s*[]}]", rest) or (before.endswith(",") and here in ("]", "}")):
        cause = "it has a trailing comma before a closing bracket"
        line = line if here == "," else before.count("\n") + 1
    elif (here and here in _CURLY) or (here == "\n" and set(line_so_far) & set(_CURLY)):
        cause = 'it has curly quotes where JSON needs straight ones (")'
    elif here == "'":
        cause = 'it has single quotes where JSON needs double ones (")'
    elif rest.startswith(("//", "/*", "#")):
        cause = "it has a comment, which JSON does not allow"
    elif error.msg.startswith("Invalid control character"):
        cause = "a text in quotes holds a line break or a tab, which JSON writes as \\n or \\t"
    elif here and not here.isprintable():
        cause = f"it has an invisible character (U+{ord(here):04X}) where JSON needs a plain space"
    elif error.msg == "Extra data":
        cause = "more text follows the JSON, where the closing fence should be on a line of its own"
    elif not rest.strip():
        cause = "the JSON ends before its last bracket is closed"
    else:
        cause = f"it is not valid JSON ({error.msg.lower()}, column {error.colno})"
    return BadJson(cause, line)
