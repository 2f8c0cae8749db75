import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocxlib.protocol import message_finder, output, post_text
from ocxlib.protocol.message_finder import Message, NearMiss, find
from ocxlib.protocol.messages import Ended, Request
from tests.support import block

JSON = '{"ocx": 1, "kind": "run", "pattern": "test"}'
BLOCK = f"```json\n{JSON}\n```\n"


def fenced(content):
    return f"Please.\n\n```json\n{content}\n```\n"


@pytest.mark.parametrize(
    "text",
    [
        BLOCK,
        BLOCK.replace("json", ""),
        BLOCK.replace("json", " JSON  "),
        BLOCK.replace("\n", "\r\n"),
        BLOCK.replace("\n", "\r"),
        BLOCK.replace("\n", "  \t\n"),
        "\ufeff" + BLOCK,
        BLOCK.replace('"run"', '" Run "'),
        "Right under a sentence.\n" + BLOCK,
        f"```json\n{JSON}",
        '```json\n{"other": 1}\n```\n' + BLOCK,
        f"~~~\n{JSON}\n~~~\n" + BLOCK,
        BLOCK + block("run", pattern="second"),
    ],
)
def test_a_message_is_found_in_each_layout(text):
    found = find(text)
    assert found.kind == "run"
    assert found.fields == {"pattern": "test"}


@pytest.mark.parametrize(
    "text",
    [
        "No message {here}.",
        "".join(f"> {line}\n" for line in BLOCK.splitlines()),
        "- An example:\n\n" + "".join(f"  {line}\n" for line in BLOCK.splitlines()),
        f"````\n{BLOCK}````\n",
        f"You can write `{JSON}` in a block.",
        f"```python\nsend({JSON})\n```",
        '```json\n{"name": "a package",}\n```',
        "x" * (2 << 20) + " {ocx}",
    ],
    ids=range(8),
)
def test_prose_and_examples_hold_no_message(text):
    assert find(text) is None


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        (fenced(JSON.replace('"', "\u201c")), "curly quotes", 4),
        (fenced(JSON.replace('test"', "test\u201d")), "curly quotes", 4),
        (fenced(JSON.replace('"', "'")), "single quotes", 4),
        (fenced('{\n"ocx": 1,\n"kind": "run",\n}'), "trailing comma", 6),
        (fenced('{\n"ocx": 1, "kind": "run",\n"kind": "stop"}'), '"kind" is repeated', 6),
        (fenced(JSON.replace(" ", "\u00a0")), "U+00A0", 4),
        (fenced(JSON[:-1]), "last bracket", 5),
        (fenced(JSON + " // go"), "comment", 4),
        (fenced(JSON.replace("test", "a\nb")), "line break", 4),
        (fenced(JSON.replace('"test"', "NaN")), "number", 4),
        (fenced(JSON.replace('"test"', "1e999")), "number", 4),
        pytest.param(fenced(JSON.replace('"test"', "[" * 100_000 + "]" * 100_000)), "32 levels", 4, id="deep"),
        (fenced(f"[{JSON}]"), "a list", 4),
        *((fenced(JSON.replace("1", version)), '"ocx": 1', 4) for version in ("2", "1.0", "true", '"1"')),
        (fenced(JSON.replace("ocx", "OCX")), '"ocx": 1', 4),
        (fenced('{"kind": "run", "pattern": "test"}'), '"ocx": 1', 4),
        *((fenced(JSON.replace('"run"', f'"{typo}"')), 'may mean "run"', 4) for typo in ("rnu", "runn", "ru")),
        (fenced('{"ocx": 1, "pattern": "test"}'), 'no "kind"', 4),
        (f"~~~json\n{JSON}\n~~~", "tildes", 1),
        (f"````json\n{JSON}\n````", "4 backticks", 1),
        (f"```js\n{JSON}\n```", '"js"', 1),
        (f"```json {JSON}\n```", "fence's line", 1),
        (f"```json {JSON} ```", "line of its own", 1),
        (f"Please.\n\n{JSON}", "no fence", 3),
        (f"`{JSON}`", "no fence", 1),
        ("".join(f"    {line}\n" for line in BLOCK.splitlines()), "indented", 2),
    ],
    ids=lambda value: str(value)[:30],
)
def test_near_misses_name_the_cause_and_the_place(text, cause, line):
    found = find(text)
    assert isinstance(found, NearMiss)
    assert cause in found.cause
    assert found.line == line


@pytest.mark.parametrize("kind", ["stage", "deploy", "review"])
def test_a_new_kind_is_a_message_to_skip(kind):
    assert find(block(kind)).kind == kind


def test_a_block_that_is_too_large_or_deep_names_the_limit():
    assert "256 KiB" in find(block("run", prompt="x" * (256 << 10))).fault
    assert "32 levels" in find(block("run", x=json.loads("[" * 32 + "]" * 32))).fault
    assert not find(block("run", x=json.loads("[" * 31 + "]" * 31), prompt="[" * 99)).fault


def test_half_a_character_is_replaced():
    assert find(block("run", prompt="\ud83d and \0")).fields == {"prompt": "\ufffd and \ufffd"}


fragments = st.sampled_from(
    ["```", "```json", "~~~", "\n", "\r", "> ", "- ", "    ", JSON, BLOCK, "{", '"ocx":', "<p>"]
)
tricky = st.lists(fragments | st.text(max_size=5), max_size=20).map("".join)


@given(tricky)
def test_line_ends_and_a_byte_order_mark_change_nothing(text):
    text = message_finder.normalized(text).lstrip("\ufeff")
    assert find(text) == find(text.replace("\n", "\r\n")) == find(text.replace("\n", "\r")) == find("\ufeff" + text)


@given(tricky, tricky, st.sampled_from([JSON, '{"ocx": 1,\n\t"kind": "rnu"}  \n', "{}", f"\n{JSON}\n~~~"]))
def test_the_usual_layout_is_read_as_the_parser_reads_it(before, after, content):
    text = f"A{before}\n\n```json\n{content}\n```\n{after}"
    assert find(text) == find(f" {text}")  # a space means nothing to the parser, but is not usual


@given(tricky)
def test_a_quotation_holds_no_message(text):
    assert find("".join(f"> {line}\n" for line in message_finder.normalized(text).split("\n"))) is None


@given(tricky)
def test_a_written_request_is_found_whole(prompt):
    request = Request(pattern="test", prompt=message_finder.normalized(prompt))
    assert Request.read(find(post_text.post(request)).fields) == request


@given(tricky, tricky)
def test_no_note_or_output_changes_a_report(note, printed):
    ended = Ended(run="a" * 64, outcome="failed", note=message_finder.normalized(note))
    text = post_text.post(ended) + post_text.end_of_output(output.last_lines(printed.encode()))
    found = find(text)
    assert isinstance(found, Message)
    assert Ended.read(found.fields) == ended
    assert not isinstance(find(message_finder.prose(text)), Message)


@given(tricky)
def test_an_explanation_holds_no_message(cause):
    assert not isinstance(find(post_text.explanation("a" * 64, cause)), Message)


def test_the_parser_gives_up_on_a_post_made_to_keep_it_busy():
    maze, request = ">" * 90 + " " + "a\n" * 50_000, '```json\n{"ocx": 1, "kind": "run"}\n```\n'
    assert "too many lines or levels" in message_finder.find(f"{maze}\n{request}").cause
    assert message_finder.find(request + maze).kind == "run"
    assert message_finder.find("A line of a log.\n" * 50_000 + request).kind == "run"
