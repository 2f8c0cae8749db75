"""The same traffic, in each vendor's words."""

import json

import pytest

from nodes.run_tools.token_meter import TokenMeter
from ocxlib.protocol.apis import Prices

EXPECTED = {"input_tokens": 1000, "cached_tokens": 900, "output_tokens": 100, "thinking_tokens": 60, "measured": True}
PROMPT = {"input_tokens": 3, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 97}
OUTPUT = {"output_tokens": 100, "output_tokens_details": {"thinking_tokens": 60}}
RESPONSES = {
    "input_tokens": 1000,
    "input_tokens_details": {"cached_tokens": 900},
    "output_tokens": 100,
    "output_tokens_details": {"reasoning_tokens": 60},
    "total_tokens": 1100,
}
CHAT = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}, "total_tokens": 1100}
THINKING = {"completion_tokens": 100, "completion_tokens_details": {"reasoning_tokens": 60}}
GEMINI = {"promptTokenCount": 990, "toolUsePromptTokenCount": 10, "cachedContentTokenCount": 900}
STREAMS = {
    "Messages": [
        {"type": "message_start", "message": {"usage": PROMPT | {"output_tokens": 1}}},
        {"type": "content_block_delta", "delta": {"text": 'é\n\ndata: {"usage": {"input_tokens": 7000}}\n\n'}},
        {"type": "message_delta", "usage": OUTPUT | {"input_tokens": 3, "cache_read_input_tokens": None}},
    ],
    "Responses": [
        {"type": "response.created", "response": {"usage": None}},
        {"type": "response.incomplete", "response": {"usage": RESPONSES}},
    ],
    "Chat": [{"choices": [{}], "usage": None}, {"choices": [], "usage": CHAT | THINKING}],
    "Gemini": [
        {"candidates": [], "usageMetadata": GEMINI | {"candidatesTokenCount": 5}},
        {"candidates": [], "usageMetadata": GEMINI | {"candidatesTokenCount": 40, "thoughtsTokenCount": 60}},
    ],
}
WHOLE = {
    "Messages": {"type": "message", "usage": PROMPT | OUTPUT},
    "Responses": {"object": "response", "usage": RESPONSES},
    "Chat": STREAMS["Chat"][-1],
    "Chat, with the thinking only in the total": {"usage": CHAT | {"completion_tokens": 40}},
    "Gemini": STREAMS["Gemini"][-1],
    "Gemini's stream without alt=sse": STREAMS["Gemini"],
}


def usage_of(*answers, size=1 << 16):
    meter = TokenMeter(None)
    for answer in (each.encode() for each in answers):
        assert b"".join(meter.read(answer[at : at + size] for at in range(0, len(answer), size))) == answer
    return meter.usage


def as_events(events, end="\n", indent=None):
    lines = (json.dumps(each, indent=indent, ensure_ascii=False).split("\n") for each in events)
    return "".join("event: x\n" + "".join(f"data: {line}\n" for line in each) + "\n" for each in lines).replace(
        "\n", end
    )


@pytest.mark.parametrize("size", [1, 7, 1 << 16])
@pytest.mark.parametrize(("end", "indent"), [("\n", None), ("\r\n", None), ("\r\n", 0), ("\r", None)])
@pytest.mark.parametrize("name", STREAMS)
def test_every_stream_gives_the_same_figures(name, end, indent, size):
    assert usage_of(f"\ufeff: comment{end}" + as_events(STREAMS[name], end, indent), size=size) == EXPECTED


@pytest.mark.parametrize("name", WHOLE)
def test_every_whole_answer_gives_the_same_figures(name):
    assert usage_of("\n\n" + json.dumps(WHOLE[name], indent=1), size=1) == EXPECTED


def test_answers_add_up_and_those_without_usage_are_counted():
    usage = usage_of(
        as_events(STREAMS["Chat"]).strip(), json.dumps(WHOLE["Gemini"]), as_events(STREAMS["Chat"][:1] * 2)
    )
    assert usage["input_tokens"] == 2000
    assert usage["unmeasured"] == 1


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "<html>\n\n",
        '{"input_tokens": 10, "totalTokens": 10}',
        '{"usage": {"input_tokens": -5, "output_tokens": "9", "prompt_tokens": true}}',
        '{"usage": [1], "message": "ok", "type": {}}',
        '{"usage": {"input_tokens": 1',
        "[" * 100_000,
    ],
    ids=range(7),
)
def test_anything_else_passes_uncounted(answer):
    assert usage_of(answer) == {}


def test_the_passes_that_compact_the_context_count_too():
    passes = [{"input_tokens": 180_000, "output_tokens": 3500}, {"input_tokens": 23_000, "output_tokens": 1000}]
    usage = usage_of(json.dumps({"type": "message", "usage": passes[1] | {"iterations": [*passes, None]}}))
    assert usage.items() >= {"input_tokens": 203_000, "output_tokens": 4500}.items()


def test_a_stream_that_breaks_off_after_its_first_figures_is_not_wholly_measured():
    usage = usage_of(as_events([*STREAMS["Messages"][:2], {"type": "error"}]))
    assert usage.items() >= {"input_tokens": 1000, "unmeasured": 1}.items()


@pytest.mark.parametrize("before", ["", '{"message": {"content": "Hi"}, "done": false}\n' * 2])
def test_ollamas_own_answers_are_counted(before):
    meter = TokenMeter(None)
    list(meter.read([f'{before}{{"done": true, "prompt_eval_count": 30, "eval_count": 4}}\n'.encode()]))
    assert (meter.tokens.input_tokens, meter.tokens.output_tokens) == (30, 4)


@pytest.mark.parametrize(("end", "unmeasured"), [("", 1), ('{"mod', 1), ('{"done": true, "eval_count": 4}', None)])
def test_ollamas_stream_is_unmeasured_until_its_last_line(end, unmeasured):
    meter = TokenMeter(None)
    list(meter.read([b'{"model": "a", "done": false}\n'] * 3 + [end.encode()]))
    assert meter.usage.get("unmeasured") == unmeasured


def test_loading_ollamas_model_is_no_answer():
    meter = TokenMeter(None)
    list(meter.read([b'{"model": "a", "response": "", "done": true}']))
    assert meter.usage == {}


def test_a_write_to_the_cache_has_its_own_price():
    meter, usage = TokenMeter(None), b'{"usage": {"input_tokens": 1000000, "cache_creation_input_tokens": 1000000}}'
    list(meter.read([usage], Prices(input=2, output=8, cache_write=2.5)))
    assert meter.usage["cost"] == 4.5


@pytest.mark.parametrize(("prices", "cost"), [({"cached": 1}, 0.0069), ({}, 0.015)])
def test_a_cost_needs_the_prices_of_every_answer(prices, cost):
    meter, answer = TokenMeter(None), [as_events(STREAMS["Messages"]).encode()]
    list(meter.read(answer, Prices(input=10, output=50, **prices)))
    assert meter.usage["cost"] == cost
    list(meter.read(answer))
    assert "cost" not in meter.usage
