"""The manual keeps up with the code."""

import ast
import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from knowledge.ask.router import Skill
from knowledge.memory.access import Context
from ocxlib import PACKAGES
from ocxlib.errors import CODES
from ocxlib.protocol import message_finder, pages
from ocxlib.protocol.apis import Prices
from ocxlib.protocol.constants import Kind, Outcome, State
from ocxlib.protocol.pipeline_file import PipelineFile
from ocxlib.protocol.program_io import Answer, Input
from ocxlib.protocol.schemas import Limits
from tests import reference

TOP = Path(__file__).parent.parent
DOCS = sorted([*TOP.glob("*.md"), *TOP.glob("docs/**/*.md")])
MARKDOWN = MarkdownIt().enable("table")
# Paths in the data folder, routes and examples, which begin like source paths.
NOT_SOURCE = re.compile(r".*/(PROJECT|ID)/.*|tests/(a|unit/b)\.py")


def for_each(paths):
    return pytest.mark.parametrize("path", paths, ids=[str(path.relative_to(TOP)) for path in paths])


def tokens(text):
    for token in MARKDOWN.parse(text):
        yield token
        yield from token.children or ()
        if token.info.startswith("markdown"):
            yield from tokens(token.content)


def anchors(path):
    """As GitHub makes them."""
    parsed = MARKDOWN.parse(path.read_text())
    headings = [parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(path):
    """Each local link's file and anchor."""
    for token in tokens(path.read_text()):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and not link.startswith("http"):
            file, _, anchor = link.partition("#")
            yield (path.parent / file).resolve() if file else path, anchor


def json_examples(path):
    """Blocks, pieces of a block in the prose, and quoted arguments of commands."""
    for token in tokens(path.read_text()):
        if token.info == "json" or (token.type == "code_inline" and re.match(r'\{"|"\w+": ', token.content)):
            yield token.content.strip()
        elif token.info.startswith("markdown"):
            yield from (inner.content.strip() for inner in tokens(token.content) if inner.info == "json")
        elif token.info == "sh":
            yield from re.findall(r"'(\{.*?\})'", token.content)


def check_fragment(fields):
    """It must fit something that has all of its keys."""
    wholes = [
        (pages.Pattern, {"command": ["true"]}),
        (pages.App, {"serve": "cgi", "command": ["true"]}),
        (pages.Task, {"check": "test"}),
        (reference.SCHEMAS["run"], {"pattern": "test"}),
        *((schema, {}) for schema in (pages.Node, Limits, Input, Answer, Context, Prices)),
    ]
    fitting = [(schema, rest) for schema, rest in wholes if fields.keys() <= schema.model_fields.keys()]
    if fitting:
        schema, rest = fitting[0]
        schema.model_validate(rest | fields)
    elif "instructions" in fields:
        Skill("example", **fields)
    elif "code" in fields:
        assert fields["code"] in CODES.values()
    else:
        assert fields in ({"ocx": 1}, {"path": "text"})


def source_strings():
    """Every string in the source, each on lines of its own, with … for each part that varies."""

    def text_of(node):
        return "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)

    files = [file for package in PACKAGES for file in (TOP / package).rglob("*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    plain = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return "\n".join(plain + [text_of(node) for node in nodes if isinstance(node, ast.JoinedStr)])


@for_each(reference.PAGES)
def test_the_reference_is_current(path):
    assert path.read_text() == reference.regenerated(path.read_text()), "Run scripts/reference."


@pytest.mark.parametrize("kind", Kind)
def test_the_reference_has_a_table_for_every_kind(kind):
    assert any(f"<!-- generated: {kind} -->" in path.read_text() for path in reference.PAGES)


@pytest.mark.parametrize("word", [*State, *Outcome])
def test_the_reference_names_every_state_and_outcome(word):
    assert f"`{word}`" in (TOP / "docs/reference/messages.md").read_text()


@for_each([path for path in DOCS if any(json_examples(path))])
def test_every_json_example_is_valid(path):
    for example in json_examples(path):
        fields = json.loads(example if example.startswith("{") else f"{{{example}}}")
        if "kind" in fields:
            found = message_finder.find(f"```json\n{example}\n```")
            assert reference.SCHEMAS[found.kind].read(found.fields).fields() == found.fields
        else:
            check_fragment(fields)


def test_every_pipeline_is_valid():
    examples = [token.content for path in DOCS for token in tokens(path.read_text()) if token.info == "yaml"]
    texts = [(TOP / ".ocx/ci.yml").read_text(), *(each for each in examples if "jobs:" in each)]
    assert len(texts) > 3
    assert all(PipelineFile("ci.yml", text.encode()).jobs.jobs for text in texts)


@for_each(DOCS)
def test_every_link_leads_to_a_file_and_its_anchor(path):
    for file, anchor in links(path):
        assert file.exists()
        assert not anchor or anchor in anchors(file), f"{file} has no heading #{anchor}"


def test_the_index_links_to_every_page():
    index = TOP / "docs/README.md"
    assert set(TOP.glob("docs/**/*.md")) - {file for file, _ in links(index)} == {index}


@for_each([path for path in DOCS if path.name != "CHANGELOG.md"])
def test_every_source_path_exists(path):
    folders = "|".join([*PACKAGES, "deploy", "docs", "scripts", "static", "templates", "tests"])
    code = " ".join(token.content for token in tokens(path.read_text()) if token.type in ("code_inline", "fence"))
    named = set(re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.*-]*", code))
    assert [name for name in sorted(named) if not NOT_SOURCE.fullmatch(name) and not any(TOP.glob(name))] == []


def test_every_message_in_troubleshooting_is_in_the_source():
    quoted = re.findall(r"^\| `(.+?)` \|", (TOP / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert quoted
    patterns = {message: re.compile(".*".join(map(re.escape, message.split("…")))) for message in quoted}
    strings = source_strings()
    assert [message for message, pattern in patterns.items() if not pattern.search(strings)] == []
