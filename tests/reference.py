"""Generates the tables of docs/reference. Each stands between `<!-- generated: WHAT -->` and `<!-- end -->`."""

import ast
import inspect
import json
import re
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import click
from django.conf import settings

from core.tools import registry
from core.web.page_forms import PageForm
from nodes.run_tools.tools import TOOLS as CONTAINER_TOOLS
from ocxlib.protocol import change_messages, comparisons, messages, pages, release_messages
from ocxlib.protocol.pipeline_file import JobEntry
from ocxlib.protocol.schemas import Limits, Schema
from ocxweb.cli import main

PAGES = sorted((Path(__file__).parents[1] / "docs/reference").glob("*.md"))
SCHEMAS = {
    schema.kind: schema
    for module in (messages, release_messages, change_messages, comparisons, pages)
    for schema in vars(module).values()
    if inspect.isclass(schema) and issubclass(schema, Schema) and hasattr(schema, "kind")
}
_BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
# How a value is typed into a form is not how it is written in JSON.
_FORM_WORDING = {
    ", separated by commas": "",
    "One variable a line.": "Environment variables.",
    "Empty": "Unset",
    "set here once this is saved": "set in the dashboard",
}
_COMMON_OPTION = re.compile(r"\[default: the (home project|first Setup user)\]")


def write():
    for path in PAGES:
        path.write_text(regenerated(path.read_text()))


def regenerated(text):
    return _BLOCK.sub(lambda block: block[1] + _generate(block[2]) + block[3], text)


def _generate(what):
    if what == "tools":
        return _tools(registry.descriptions())
    if what == "container tools":
        return _tools(tool.describe() for tool in CONTAINER_TOOLS.values())
    if what == "commands":
        return _table(["Command", "What it does"], _commands(main, "ocx"))
    if what == "job":
        return _table(["Key", "Meaning"], [[f"`{name}`", text] for name, text in _docstrings(JobEntry).items()])
    if what == "limits":
        helps = _form_helps(pages.Pattern)
        return _fields(Limits, {key.removeprefix("limits."): text for key, text in helps.items()})
    return _fields(SCHEMAS[what], _docstrings(SCHEMAS[what]) | _form_helps(SCHEMAS[what]))


def _table(heads, rows):
    def line(cells):
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"

    return line(heads) + "|---" * len(heads) + "|\n" + "".join(map(line, rows))


def _fields(schema, descriptions):
    descriptions = {"limits": "See [Limits](#limits)."} | descriptions
    rows = []
    for name, field in schema.model_fields.items():
        if name not in descriptions:
            raise LookupError(f"{schema.__name__}.{name} needs a docstring, or a help text in its form.")
        rows.append([f"`{name}`", _type(schema, name), descriptions[name] + _default(field)])
    return _table(["Field", "Type", "Meaning"], rows)


def _type(schema, name):
    if name == "checkout":  # its validator hides its type from the JSON schema
        return "string"
    whole = schema.model_json_schema()
    node = whole["properties"][name]
    node = node.get("anyOf", [node])[0]
    node = whole["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
    if "enum" in node:
        return ", ".join(f"`{each}`" for each in node["enum"])
    if node.get("maximum", float("inf")) < 1_000_000:
        return f"{node['minimum']} to {node['maximum']}"
    return node["type"]


def _default(field):
    if field.is_required():
        return " Required."
    plain = field.default and isinstance(field.default, str | int | list)
    return f" Default: `{json.dumps(field.default)}`." if plain else ""


def _docstrings(schema):
    """The string under each field. Pydantic could read them too, but every start of OCX would pay for that."""
    found = {}
    for base in reversed(schema.__mro__[: schema.__mro__.index(Schema)]):
        for field, after in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = " ".join(after.value.value.split())
    return found


def _form_helps(schema):
    import_module(settings.ROOT_URLCONF)  # and with it every form
    forms = [form for form in PageForm.__subclasses__() if form.schema is schema]
    helps = {key: text for form in forms for section in form.sections.values() for key, text in section.items()}
    for typed, written in _FORM_WORDING.items():
        helps = {key: text.replace(typed, written) for key, text in helps.items()}
    return {key: re.sub(r"\{.*\}|sh -c '.*'", r"`\g<0>`", text).replace("*.", "\\*.") for key, text in helps.items()}


def _tools(tools):
    rows = []
    for tool in tools:
        required = tool["input"].get("required", [])
        names = [name for name in tool["input"]["properties"] if name != "project"]
        arguments = ", ".join(f"**{name}**" if name in required else name for name in names)
        rows.append([f"`{tool['name']}`" + ("" if tool["read_only"] else " ✎"), arguments, tool["description"]])
    return _table(["Tool", "Arguments", "What it does"], rows)


def _commands(group, prefix):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if command.hidden or (group is main and name in registry.all_tools()):
            continue
        if isinstance(command, click.Group):
            yield from _commands(command, f"{prefix} {name}")
        else:
            usage = " ".join([prefix, name, *command.collect_usage_pieces(context)[1:]])
            options = [_option(each, context) for each in command.params if isinstance(each, click.Option)]
            common = "".join(f" [{flag}]" for flag, text in options if _COMMON_OPTION.search(text))
            own = [f"`{flag}`: {text}" for flag, text in options if not _COMMON_OPTION.search(text)]
            yield [f"`{usage}{common}`", "<br>".join([" ".join(command.help.split()), *own])]


def _option(option, context):
    flag, text = option.get_help_record(context)
    text = re.sub(r"; \d+<=x<=\d+|\[\d+<=x<=\d+\]", "", text)
    return flag.replace("INTEGER RANGE", "N"), " ".join(text.split())
