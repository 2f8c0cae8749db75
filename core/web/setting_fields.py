"""Form fields for the settings of a configuring page, as people type them."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin

from django import forms
from pydantic.fields import FieldInfo

from ocxlib.protocol import globs, message_finder
from ocxlib.protocol.apis import Api
from ocxlib.protocol.schemas import Invalid
from ocxlib.protocol.strict_json import cleaned, nests_too_deep

_QUOTED = re.compile(r"""(?s)\\.|'[^']*'|"(?:[^"\\]|\\.)*\"""")


class Typed(forms.CharField):
    """A setting that is typed as text, but is none."""

    holds: ClassVar[type] = str

    def show(self, value: Any) -> str:
        return str(value)

    def read(self, text: str) -> Any:
        return text

    def clean(self, value: Any) -> Any:
        text = message_finder.normalized(super().clean(value)).strip()
        value = self.read(text) if text else None
        if nests_too_deep(value):
            raise forms.ValidationError("It is nested too deeply. Make it flat.")
        return cleaned(value)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return message_finder.normalized(str(initial or "")).strip() != message_finder.normalized(data or "").strip()


def _lines(text: str, form: str, shape: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Each line's number and parts, without blank lines and comments."""
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            if not (found := re.fullmatch(form, line)):
                raise forms.ValidationError(f"Line {number} cannot be read. Write it as {shape}.")
            yield number, found


class _Command(Typed):
    holds = list
    widget = forms.Textarea({"rows": 2, "spellcheck": "false"})

    def show(self, value: list[str]) -> str:
        return shlex.join(map(str, value))

    def read(self, text: str) -> list[str]:
        with suppress(ValueError, RecursionError):  # as the page itself has it
            if isinstance(words := json.loads(text), list):
                return words
        # As in a shell, a backslash joins two lines, except between single quotes.
        text = _QUOTED.sub(lambda each: each[0] if each[0][0] == "'" else re.sub(r"(\\\\)|\\\n", r"\1", each[0]), text)
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise forms.ValidationError(f"{error}. Close the quotation mark, or remove it.") from error
        if "\n" in (unquoted := _QUOTED.sub("_", text)):
            raise forms.ValidationError("No shell reads this, so its lines would be one command. Use sh -c '...'.")
        if bare := re.search(r"[;&|<>]+|\$\{?\w+\}?|\$\(|(?<!\S)#", unquoted):
            raise forms.ValidationError(
                f"No shell reads this, so {bare[0]} would stay as it is. Use sh -c '...', or put its word in quotes."
            )
        return words


class _Script(Typed):
    widget = forms.Textarea({"rows": 2, "spellcheck": "false"})


class _Workers(Typed):
    """A name and a command on each line, as in a Procfile."""

    holds = dict
    widget = forms.Textarea({"rows": 3, "spellcheck": "false", "placeholder": "mail: python3 send_mail.py"})
    line, separator, shape = r"([^\s:]+)\s*:\s*(.+)", ": ", "NAME: COMMAND"

    def show(self, value: dict[str, Any]) -> str:
        def line(command: Any) -> str:
            text = _Command().show(command) if isinstance(command, list) else str(command)
            return json.dumps(command, ensure_ascii=False) if "\n" in text else text

        return "\n".join(f"{name}{self.separator}{line(command)}" for name, command in value.items())

    def read(self, text: str) -> dict[str, list[str]]:
        commands = {}
        for number, found in _lines(text, self.line, self.shape):
            if (key := " ".join(found[1].split())) in commands:
                raise forms.ValidationError(f'Line {number} repeats "{key}". Change it, or join the commands.')
            commands[key] = _Command().read(found[2])
        return commands


class _Schedule(_Workers):
    """As in a crontab."""

    widget = forms.Textarea({"rows": 3, "spellcheck": "false", "placeholder": "30 2 * * * python3 clean_up.py"})
    line, separator, shape = r"(@\w+|(?:\S+\s+){4}\S+)\s+(.+)", " ", "MINUTE HOUR DAY MONTH WEEKDAY COMMAND"


class _List(Typed):
    holds = list

    def show(self, value: list[str]) -> str:
        return ", ".join(map(str, value)) or "[]"  # an empty field leaves the setting out

    def read(self, text: str) -> list[str]:
        with suppress(ValueError, RecursionError):  # as the page itself has it
            if isinstance(found := json.loads(text), list) and all(isinstance(each, str) for each in found):
                return found
        return [each for each in self.split(text) if each != "[]"]

    def split(self, text: str) -> list[str]:
        return globs.split(text, ";\n")


class _Hosts(_List):
    def split(self, text: str) -> list[str]:
        return super().split(",".join(text.split()))


class _Packages(_List):
    def split(self, text: str) -> list[str]:
        """The comma in python>=3.11,<3.14 is part of the version."""
        return [each.strip() for each in re.split(r",(?!\s*[<>=!~])|[;\n]", text) if each.strip()]


class _Variables(Typed):
    holds = dict
    widget = forms.Textarea({"rows": 3, "spellcheck": "false", "placeholder": "NAME=value"})

    def show(self, value: dict[str, str]) -> str:
        def quoted(text: str) -> str:
            is_plain = text.isprintable() and self._unquoted(text.strip()) == text and "#" not in text
            return text if is_plain else json.dumps(text)

        return "\n".join(f"{name}={quoted(str(text))}" for name, text in value.items())

    def read(self, text: str) -> dict[str, str]:
        variables = {}
        for number, line in enumerate(text.split("\n"), 1):
            name, equals, value = line.strip().removeprefix("export ").partition("=")
            if name and not name.startswith("#"):
                if not equals:
                    raise forms.ValidationError(f"Line {number} has no equals sign. Write it as NAME=value.")
                if name.strip() in variables:
                    raise forms.ValidationError(f"Line {number} repeats {name.strip()}. Remove one of them.")
                if re.fullmatch(r"""("(?:[^"\\]|\\.)*"|'[^']*')\s+#.*""", value.strip()):
                    raise forms.ValidationError(f"Line {number} ends in a comment. Give that a line of its own.")
                variables[name.strip()] = self._unquoted(value.strip())
        return variables

    @staticmethod
    def _unquoted(text: str) -> str:
        try:
            return str(json.loads(text)) if text.startswith('"') else re.sub(r"^'([^']*)'$", r"\1", text)
        except ValueError:
            return text


class _Json(Typed):
    holds = dict
    widget = forms.Textarea({"rows": 3, "spellcheck": "false"})

    def show(self, value: Any) -> str:
        return json.dumps(value, indent=2, ensure_ascii=False)

    def read(self, text: str) -> Any:
        return text if text.isalpha() else forms.JSONField().clean(text)


class _Apis(_Json):
    """On each line a variable, an address, and any header as curl takes it."""

    example = "API_URL https://api.example.org Authorization: Bearer $API_KEY"
    widget = forms.Textarea({"rows": 3, "spellcheck": "false", "placeholder": example})
    line = (
        r"(?P<name>\w+)(?:\s*=\s*|\s+)(?P<url>\S+)"
        r"(?:\s+(?P<header>[^\s:]+):\s*+(?P<prefix>.*)\$\{?(?P<secret>\w+)\}?)?"
    )

    def show(self, value: dict[str, Any]) -> str:
        try:
            apis = {name: Api.read(fields) for name, fields in value.items()}
        except Invalid:
            return super().show(value)
        if any(api.prices for api in apis.values()):  # a line has no place for them
            return super().show(value)
        return "\n".join(
            f"{name} {api.url}" + f" {api.header}: {api.prefix}${api.secret}" * bool(api.secret)
            for name, api in apis.items()
        )

    def read(self, text: str) -> Any:
        if text.startswith("{"):  # as the page itself has it
            return super().read(text)
        apis = {}
        for number, found in _lines(text, self.line, f"{self.example}, where $API_KEY names a secret"):
            if found["name"] in apis:
                raise forms.ValidationError(f"Line {number} repeats {found['name']}. Give each API its own variable.")
            apis[found["name"]] = {key: part for key, part in found.groupdict().items() if part and key != "name"}
        return apis


class _Checkout(Typed):
    holds = bool

    def show(self, value: Any) -> str:
        return json.dumps(value)

    def read(self, text: str) -> Any:
        return False if text.lower() == "false" else text


def type_of(info: FieldInfo) -> Any:
    """Without its validators, and without None."""
    kind: Any = info.annotation
    while get_origin(kind) in (Annotated, Union, type(int | None)):
        kind = get_args(kind)[0]
    return kind


def field_for(name: str, info: FieldInfo) -> forms.Field:
    kind = type_of(info)
    if get_origin(kind) is Literal:
        return forms.TypedChoiceField(choices=[(each, each) for each in get_args(kind)], empty_value=None)
    by_name = {"command": _Command, "env": _Variables, "checkout": _Checkout, "stdin": _Json, "answer": _Json}
    by_name |= {"migrate": _Command, "workers": _Workers, "schedule": Typed if kind is str else _Schedule}
    by_name |= {"packages": _Packages, "network": _Hosts, "apis": _Apis, "run": _Script, "build_command": _Script}
    by_kind = {bool: forms.BooleanField, int: forms.IntegerField, float: forms.FloatField, list: _List, dict: _Json}
    field: forms.Field = (by_name.get(name) or by_kind.get(get_origin(kind) or kind, Typed))()
    if not info.is_required() and info.default and name not in ("stdin", "run") and kind is not bool:
        field.widget.attrs["placeholder"] = field.show(info.default) if isinstance(field, Typed) else info.default
    return field
