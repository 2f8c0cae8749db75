"""The model client, against a real llama.cpp and a real Ollama. OpenAI and vLLM are scripted from their manuals."""

import json

import pytest

from nodes.guest import model as model_module
from nodes.guest.clients import TEXT, one_of, record
from nodes.guest.model import Model, NoAnswer, TooLong, request_for
from tests.support import model_servers, scripted_api

CONTEXT = 1024
SCHEMA = record(line=one_of(['say("a\\b")']), why=TEXT)


def said(*texts, schema=None):
    messages = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    return request_for([{"role": "system", "content": "Be brief."}, *messages], schema, "answer")


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.slow) for name in ("llama_cpp", "ollama")])
def real_url(request, tmp_path_factory):
    with getattr(model_servers, request.param)(tmp_path_factory.mktemp("model"), CONTEXT) as url:
        yield url


@pytest.fixture
def real(real_url):
    return Model(real_url, model_servers.NAME, "", 200, direct=True)


def test_it_asks_for_the_context_and_leaves_room_for_the_question(real_url):
    model = Model(real_url, model_servers.NAME, "", 2000, direct=True)
    assert model.context == CONTEXT
    assert model.tokens == CONTEXT // 3


@pytest.mark.parametrize("streams", [False, True])
def test_an_answer_keeps_to_its_schema_and_is_counted(real, streams):
    parts = []
    answer = real.complete(said("Hello", schema=SCHEMA), parts.append if streams else None)
    assert answer.as_object()["line"] == 'say("a\\b")'
    assert not answer.is_cut
    assert "".join(parts).strip() == answer.text * streams
    assert real.usage["input_tokens"] > len("Be brief.Hello")
    assert real.usage["output_tokens"] >= len(answer.text)


def test_an_answer_ends_at_its_limit(real_url):
    answer = Model(real_url, model_servers.NAME, "", 5, direct=True).complete(said("Hello"))
    assert answer.is_cut
    assert len(answer.text) == 5


@pytest.mark.parametrize("texts", [["x" * 3000], ["x" * 600, "y" * 600, "Well?"], ["x" * 980]], ids=len)
def test_nothing_is_dropped_in_silence(real, texts):
    with pytest.raises(TooLong, match="context of 1,024 tokens"):
        real.complete(said(*texts, schema=SCHEMA))
    assert real.complete(said("x" * 700, schema=SCHEMA)).as_object()


def reply(text="{}", reason="stop", **more):
    return {"choices": [{"message": {"content": text, **more}, "finish_reason": reason}]}


def error(message, **more):
    return {"error": {"message": message, "type": "invalid_request_error", **more}}


@pytest.fixture
def scripted(monkeypatch):
    """Returns a model whose endpoint answers each body with what the function returns. Its `bodies` are kept."""
    with scripted_api.serving() as server:

        def model(answer, listed=None, **variables):
            def script(request):
                if request.command == "GET":
                    is_listed = listed and request.path == "/v1/models"
                    return request.answer({"data": listed} if is_listed else {}, 200 if is_listed else 404)
                made.bodies.append(json.loads(request.body))
                body, status, headers = (
                    found if isinstance(found := answer(made.bodies[-1]), tuple) else (found, 200, {})
                )
                return None if body is None else request.answer(body, status, **headers)

            for name, value in (
                {"MODEL_URL": f"{server.url}/v1/", "MODEL_NAME": "m", "no_proxy": "*"} | variables
            ).items():
                monkeypatch.setenv(name, value)
            server.script, made = script, Model.from_variables(700)
            made.bodies, made.pauses = [], []
            monkeypatch.setattr(model_module, "sleep", made.pauses.append)
            return made

        yield model


def test_a_reasoning_model_gets_the_fields_that_it_takes(scripted):
    def answer(body):
        if "max_tokens" in body:
            why = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
        elif "temperature" in body:
            why = "Unsupported value: 'temperature' does not support 0 with this model."
        elif body.get("response_format", {}).get("json_schema", {}).get("strict"):
            why = "Invalid schema for response_format 'answer': \" is not allowed in string literals."
        else:
            return reply('{"why": "so"}')
        return error(why), 400, {}

    model = scripted(answer)
    assert model.complete(said("Hello", schema=SCHEMA)).as_object() == {"why": "so"}
    assert model.bodies[-1]["max_completion_tokens"] == 16_000
    assert model.bodies[-1]["response_format"]["json_schema"]["schema"] == SCHEMA
    model.complete(said("Hello"))
    assert len(model.bodies) == 5


THOUGHTS = [
    reply("<think>Hm", "length"),
    reply("", "length", reasoning="Hm"),
    reply(None, "length", reasoning_content="Hm"),
    reply("", "length") | {"usage": {"completion_tokens_details": {"reasoning_tokens": 700}}},
]


@pytest.mark.parametrize("thought", THOUGHTS)
def test_a_model_that_thinks_gets_more_tokens_unless_they_were_set(scripted, thought):
    def answer(body):
        return reply('<think>Hm.</think>\n```json\n{"a": 1}\n```') if body["max_tokens"] > 900 else thought

    assert scripted(answer).complete(said("Hello")).as_object() == {"a": 1}
    with pytest.raises(NoAnswer, match=r"all its 900 tokens to think\. Raise MODEL_TOKENS\."):
        scripted(answer, MODEL_TOKENS="900").complete(said("Hello"))


def test_it_waits_as_long_as_it_is_told_and_tries_again(scripted):
    answers = iter([(error("Slow down"), 429, {"Retry_After": "7"}), (b"Busy", 503, {}), reply("Hello")])
    model = scripted(lambda _: next(answers))
    assert model.complete(said("Hello")).text == "Hello"
    assert model.pauses == [7, 2]


@pytest.mark.parametrize(
    ("refusal", "tries", "advice"),
    [
        ((error("Slow down"), 429, {}), 6, "limits and credit"),
        ((error("Slow down"), 429, {"Retry_After": "3600"}), 1, "ask again later"),
        ((error("No credit", type="insufficient_quota"), 429, {}), 1, "No credit"),
        ((error("Wrong key"), 401, {}), 1, "Check its key"),
        (None, 2, "closed connection"),
        ((error("No answer", type="ocx"), 502, {}), 2, "No answer"),
        (reply(None, refusal="I will not."), 1, r"declined to answer \(I will not\)"),
        (reply("Half an", "content_filter"), 1, "its filter stopped"),
        ((b"Crashed", 500, {}), 2, "status 500: Crashed"),
        ((b"", 302, {"Location": "/elsewhere"}), 1, "status 302"),
        *(
            (shape, 1, "gave no answer")
            for shape in (b"<html>", b"[]", {"choices": [None]}, {"choices": [{"message": "x"}]})
        ),
    ],
)
def test_a_lasting_failure_is_named(scripted, refusal, tries, advice):
    model = scripted(lambda _: refusal)
    with pytest.raises(NoAnswer, match=advice):
        model.complete(said("Hello"))
    assert len(model.bodies) == tries


@pytest.mark.parametrize(
    ("text", "answer"), [("Let me see.\n</think>\n\nThree", "Three"), ('{"a": "</think>"}', '{"a": "</think>"}')]
)
def test_thinking_is_left_out_even_if_the_template_opened_it(scripted, text, answer):
    assert scripted(lambda _: reply(text)).complete(said("Hello")).text == answer


def test_usage_may_be_null(scripted):
    assert scripted(lambda _: reply("a") | {"usage": {"prompt_tokens": None}}).complete(said("Hello")).text == "a"


def test_vllm_tells_its_context_and_refuses_what_is_longer(scripted):
    listed = [{"id": "other", "max_model_len": 9}, {"id": "m", "max_model_len": 1500}]
    refusal = {"object": "error", "message": "This model's maximum context length is 1500 tokens."}, 400, {}
    model = scripted(lambda _: refusal, listed)
    with pytest.raises(TooLong, match="1,500 tokens"):
        model.complete(said("Hello"))
    assert model.bodies[0]["max_tokens"] == 500
    assert scripted(reply, listed, MODEL_CONTEXT="9000").context == 1500
    assert scripted(reply, listed, MODEL_CONTEXT="1200").context == 1200
