"""The settings at the top of a Markdown file, in YAML or TOML. No Django."""

import re
import tomllib
from typing import Any

from ocxlib.errors import OcxError
from ocxlib.protocol.strict_json import storable

_FENCED = re.compile(
    r"\s{0,100}(?:---[ \t]*\n(?P<yaml>(?:\s*#.*\n)*+\s*[^\s:][^:\n]{0,80}:(?s:.*?))\n(?:---|\.\.\.)"
    r"|\+\+\+[ \t]*\n(?P<toml>(?s:.*?))\n\+\+\+)[ \t]*(?:\n|\Z)"
)
_ENTRY = re.compile(r"^([^\s:=#][^:=\n]*?) *[:=](.*(?:\n[ \t-].*|\n(?![#\[])[^:=\n]*$)*)", re.MULTILINE)
_PARAGRAPH = re.compile(r"\n[ \t]*\n\w[^:\n]*$", re.MULTILINE)
_VALUE_CHARACTERS = 50_000


def _found(text: str) -> re.Match[str] | None:
    """A file may also begin with prose between two rules."""
    found = _FENCED.match(text)
    return None if found and _PARAGRAPH.search(found["yaml"] or "") else found


def length(text: str) -> int:
    found = _found(text)
    return found.end() if found else 0


def split(text: str) -> tuple[dict[str, str], str]:
    """Its values as plain text by their keys in small letters, and the rest of the file."""
    if not (found := _found(text)):
        return {}, text
    return values(found["yaml"] or found["toml"], is_toml=not found["yaml"]), text[found.end() :]


def values(text: str, *, is_toml: bool = False) -> dict[str, str]:
    import yaml

    try:
        # Every value of YAML stays as it was typed: a title of 1.10 is no number.
        found = tomllib.loads(text) if is_toml else yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        found = None
    if not isinstance(found, dict):  # people write `title: Setup: the basics`, and their site generators take it
        found = {key: re.sub(r"""\A(["'])(.*)\1\Z""", r"\2", value.strip()) for key, value in _ENTRY.findall(text)}
    return {storable(key.lower()): storable(_plain(value)) for key, value in found.items()}


def _plain(value: Any) -> str:
    """Bounded, because YAML's aliases can make a loop, or repeat a text without end."""
    waiting, parts, size = [value], [], 0
    while waiting:
        if isinstance(each := waiting.pop(), dict | list):
            waiting += reversed(list(each.values() if isinstance(each, dict) else each))
        else:
            parts.append(" ".join((each := str(each)).split()))
        if (size := size + len(each) + 1) > _VALUE_CHARACTERS:
            raise OcxError(f"A value in its front matter has over {_VALUE_CHARACTERS:,} characters. Shorten it.")
    return ", ".join(parts)
