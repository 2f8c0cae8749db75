"""`ocx-agent` and Ask in their containers, with a real Ollama at its default context and a real llama.cpp."""

import json

import pytest

from ocxlib.protocol.pages import Pattern
from patterns import library
from tests.support import model_servers


@pytest.fixture(scope="module", params=[("ollama", None), ("llama_cpp", 4096)], ids=lambda each: each[0])
def url(request, tmp_path_factory):
    name, context = request.param
    with getattr(model_servers, name)(tmp_path_factory.mktemp("model"), context) as url:
        yield url


def run(stack, url, pattern, prompt, **env):
    settings = Pattern.from_text(library.texts()[pattern]).fields()
    settings |= {"apis": {"MODEL_URL": {"url": url}}, "env": {"MODEL_NAME": model_servers.NAME, **env}}
    stack.repo.pattern(pattern, **settings)
    asked = stack.repo.ask(pattern=pattern, prompt=prompt)
    return stack.ended(asked), stack.printed(asked)


def test_the_agent_is_told_less_until_it_fits(stack, url):
    stack.repo.commit({"long.txt": "".join(f"Line {number} of many.\n" for number in range(2000))})
    ended, log = run(stack, url, "local-model", "Shorten long.txt.", MODEL_STEPS="2")
    assert "so it is told less" in log
    assert 'Step 1: {"tool": ' in log
    assert "gave no answer" not in log
    assert ended["usage"]["measured"]


def test_a_task_that_cannot_fit_says_so(stack, url):
    ended, log = run(stack, url, "local-model", "Do this. " * 1000)
    assert ended["outcome"] == "failed"
    assert "This does not fit the model's context of 4,096 tokens." in log


def test_ask_shortens_its_sources_until_they_fit(stack, url):
    for number in range(4):
        stack.repo.wiki(f"Harbour {number}", f"The harbour toll is {number} coins. Ships pay it. " * 200)
    log = run(stack, url, "ask", "What is the harbour toll?", MODEL_TOKENS="25")[1]
    events = [json.loads(line) for line in log.splitlines()]
    lengths = [sum(source["length"] for source in each["sources"]) for each in events if each["type"] == "sources"]
    assert lengths[0] > 4096 > lengths[-1]
    assert "draft" in [each["type"] for each in events]
