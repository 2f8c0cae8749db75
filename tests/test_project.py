"""The docs and the migrations keep up with the code."""

import re
import tomllib
from pathlib import Path

import pytest
from django.core.management import call_command

from ocxlib import PACKAGES
from ocxlib.protocol import comparisons, finder, messages, pages, release_messages
from ocxlib.protocol.constants import Kind, Outcome, State
from ocxlib.protocol.schemas import Limits

TOP = Path(__file__).parent.parent
DOCS = [TOP / "README.md", *TOP.glob("docs/*.md")]
SHAPES = (
    {"run": messages.Request}
    | messages.ABOUT_RUN
    | release_messages.ASKING
    | release_messages.ANSWERS
    | {"compare": comparisons.Compare}
)
SHAPES |= {shape.kind: shape for shape in pages.Page.__subclasses__()}


@pytest.mark.parametrize(("heading", "words"), [("Kinds", Kind), ("States", State), ("Outcomes", Outcome)])
def test_the_glossary_has_every_word(heading, words):
    section = (TOP / "docs/glossary.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) == set(words)


@pytest.mark.parametrize("shape", [*SHAPES.values(), Limits])
def test_the_protocol_page_has_every_field(shape):
    text = (TOP / "docs/protocol.md").read_text()
    assert [name for name in shape.model_fields if f"`{name}`" not in text] == []


def test_every_example_is_valid():
    examples = [each for path in DOCS for each in re.findall(r"```json\n.*?```", path.read_text(), re.DOTALL)]
    assert len(examples) >= 5
    for found in map(finder.find, examples):
        assert SHAPES[found.kind].read(found.fields).fields() == found.fields


def test_every_link_leads_somewhere():
    links = [path.parent / to for path in DOCS for to in re.findall(r"\]\((?!http)([^)#]+)", path.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_every_package_is_shipped():
    packages = {path.parent.name for path in TOP.glob("*/__init__.py")}
    build = tomllib.loads((TOP / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]
    assert set(PACKAGES) == set(build["wheel"]["packages"]) == packages
    for listed in (build["sdist"]["only-include"], (TOP / ".dockerignore").read_text().replace("!", "").split()):
        assert packages | set(build["wheel"]["force-include"]) <= set(listed)


def test_no_migration_is_missing(db):
    call_command("makemigrations", check=True, dry_run=True, verbosity=0)
