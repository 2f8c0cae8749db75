import json

import pytest

from ocxlib.protocol.pages import Pattern
from ocxlib.protocol.schemas import Invalid

POST = {"kind": "post", "id": "1", "from": "dev", "text": 'a "{from}"\nb'}
RUN = {"kind": "run", "id": "2", "from": "dev", "prompt": "Do it", "thread": [POST | {"text": "Why"}]}


def pattern(**fields):
    return Pattern.read(Pattern.read({"command": ["true"], **fields}).fields())


def test_a_persons_text_stays_text_in_a_template():
    stdin = pattern(stdin={"form": "wrapped", "template": {"content": ["{from}: {text}"], "n": 1}}).stdin
    assert json.loads(stdin.line(POST)) == {"content": ['dev: a "{from}"\nb'], "n": 1}
    assert pattern(stdin="text").stdin.line(RUN) == "The thread so far:\n\ndev wrote:\nWhy\n\ndev asks you:\nDo it\n"


@pytest.mark.parametrize(
    "fields",
    [
        {"stdin": "prose"},
        {"stdin": "wrapped"},
        {"stdin": {"form": "text", "template": {"a": "{text}"}}},
        {"answer": {"txt": "result"}},
        {"homes": ["../up"]},
        {"limits": {"network": ["https://example.org"]}},
        {"limits": {"network": ["a.*.example.org"]}},
    ],
)
def test_a_page_that_cannot_be_followed_is_broken(fields):
    with pytest.raises(Invalid, match=next(iter(fields))):
        pattern(**fields)


def test_figures_that_are_no_numbers_are_left_out():
    answer = pattern(answer={"text": "a", "cost": "b", "input_tokens": "c", "output_tokens": "d"}).answer
    output = '{"a": "first", "d": 2}\n{"a": "last", "b": NaN, "c": "3"} and more\n{"a": broken\n' + '{"a":' * 5000
    assert answer.found_in(output) == ("last", {"output_tokens": 2})
    assert answer.found_in("") == ("", {})
