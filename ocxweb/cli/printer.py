"""Print any tool's answer for a person."""

import re
import sys
from typing import Any

import click

from ocxlib.protocol.terminal import CONTROL, ESCAPE
from ocxlib.tools.client import Json

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_IN_HEADINGS = ("id", "kind", "title", "pack", "status", "scope", "sender", "at", "verdict", "file", "line")
_FLAGS = ("stale", "outdated", "resolved")
_BEFORE_HASH, _MESSAGE_WIDTH = ("branch", "message"), 40
_NOT_IN_TABLES = {"project", "thread", "url", "review_url", "checkin", "exit", "comparison", "task", "check_run"}
_NOT_IN_TABLES |= {"current", "next"}  # an app's row has them in words, which end with these ids


def echo(text: str, **options: Any) -> None:
    """Other people's text may colour a terminal, and do nothing else to it."""
    pieces, colours = _COLOUR.split(text), [*_COLOUR.findall(text), ""]
    plain = (CONTROL.sub(lambda each: each[0] * (each[0] == "\r"), ESCAPE.sub("", piece)) for piece in pieces)
    click.echo("".join(piece + colour for piece, colour in zip(plain, colours, strict=True)), **options)


def show(result: Json) -> None:
    """An answer that has a `text` prints only that, so that it can be piped."""
    if isinstance(result.get("text"), str):
        echo(result["text"], nl=sys.stdout.isatty() and not result["text"].endswith("\n"))
        if "path" in result and CONTROL.search(result["text"].replace("\r", "")):  # it may be saved as a file
            echo("Its control characters are left out. --json has them.", err=True)
        if result.get("blocked"):
            echo(f"Blocked hosts: {_cell(result['blocked'])}. The run's page says what to do for each.", err=True)
    elif not _record({name: value for name, value in result.items() if name != "more"}):
        click.echo("There is none.", err=True)
    if result.get("more"):
        echo(re.sub(r"\b(offset|characters) (\d+)", r"--\1 \2", result["more"]), err=True)


def _record(record: Json) -> bool:
    """Whether there was anything to print."""
    given = {name: value for name, value in record.items() if value not in (None, "", [], {})}
    nested = {name: value for name, value in given.items() if isinstance(value, dict | list)}
    width = max(map(len, given.keys() - nested.keys()), default=0)
    for name, value in given.items():
        if name not in nested:
            echo(f"{name:{width}}  {_cell(value, whole=True)}")
    for name, value in nested.items():
        if len(given) > 1:
            click.secho(
                f"\n{name.capitalize()}" if width or name != next(iter(nested)) else name.capitalize(), bold=True
            )
        if isinstance(value, dict):
            _record(value)
        elif not isinstance(value[0], dict):
            echo("\n".join(_cell(each, whole=True) for each in value))
        elif "text" in value[0]:
            echo("\n".join(map(_entry, value)))
        else:
            _table(value)
    return bool(given)


def _entry(row: Json) -> str:
    heading = [*(_cell(row[name]) for name in _IN_HEADINGS if row.get(name)), *filter(row.get, _FLAGS)]
    suggested = [f"Suggested:\n{_indented(row['suggestion'])}"] if row.get("suggestion") else []
    body = "\n".join([row["text"], *suggested, *map(_entry, row.get("replies", ()))])
    return f"{'  '.join(heading)}\n{_indented(body)}\n"


def _indented(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def _cell(value: object, *, whole: bool = False) -> str:
    """A list of records shows only the first field of each, which names it."""
    if isinstance(value, list):
        return ", ".join(_cell(next(iter(each.values()), "") if isinstance(each, dict) else each) for each in value)
    if isinstance(value, dict):
        return ", ".join(f"{_cell(name)} {_cell(each)}" for name, each in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = " ".join(CONTROL.sub(" ", "" if value is None else str(value)).split())
    text = re.sub(r"^(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)[.\d]*Z$", r"\1 \2", text)
    return text if whole else re.sub(r"^([0-9a-f]{10})[0-9a-f]{30,54}$", r"\1", text)


def _table(rows: list[Json]) -> None:
    """A wide column goes last, where it can wrap."""
    names = [name for name in rows[0] if name not in _NOT_IN_TABLES and any(_cell(row[name]) for row in rows)]
    cells = {name: [name.upper(), *(_cell(row[name]) for row in rows)] for name in names}
    if "message" in cells:
        cells["message"] = [
            each if len(each) <= _MESSAGE_WIDTH else f"{each[: _MESSAGE_WIDTH - 1]}…" for each in cells["message"]
        ]
    widths = {name: max(map(len, column)) for name, column in cells.items()}
    names.sort(key=lambda name: widths[name] > 30 and name not in _BEFORE_HASH)
    for line in zip(*(cells[name] for name in names), strict=True):
        echo("  ".join(cell.ljust(widths[name]) for name, cell in zip(names, line, strict=True)).rstrip())
