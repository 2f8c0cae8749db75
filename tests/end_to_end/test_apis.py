"""A pattern's `apis`, in real containers."""

import json
import secrets

import pytest

from tests.support import as_read, block, contents_of, scripted_api, wait_for

KEY = f"sk-{secrets.token_hex(16)}"
SEARCH = """
import glob, os, re, sys, urllib.request
print(urllib.request.urlopen(os.environ["MODEL_URL"] + "/echo", b"{}").read().decode())
print(os.environ["MODEL_URL"])
def read(path, start=0, size=1 << 24):
    try:
        with open(path, "rb", 0) as file:
            file.seek(start)
            return file.read(size) or b""
    except (OSError, OverflowError):
        return b""
def everything():
    yield "environment", repr(os.environ).encode()
    yield "input", sys.stdin.buffer.read()
    for folder, folders, names in os.walk("/"):
        folders[:] = [each for each in folders if folder != "/" or each not in ("usr", "proc", "sys", "dev")]
        yield from (("file", read(path)) for name in names if os.path.isfile(path := f"{folder}/{name}"))
    for process in glob.glob("/proc/[0-9]*"):
        yield from (("process", read(f"{process}/{name}")) for name in ("environ", "cmdline"))
        for first, last in re.findall(rb"(?m)^(\\w+)-(\\w+) rw", read(f"{process}/maps")):
            yield "memory", read(f"{process}/mem", int(first, 16), int(last, 16) - int(first, 16))
# It knows only the key's shape, and prints no key, which the log would mask.
print(sorted({place for place, data in everything() if re.search(rb"sk-[0-9a-f]{32}", data)}))
"""


@pytest.fixture
def api(stack):
    stack.ocx("secret", "set", "KEY", stdin=KEY)
    with scripted_api.serving(lambda request: request.answer({"got": request.headers["X-Api-Key"]})) as server:
        server.apis = {"MODEL_URL": {"url": f"{server.url}/v1/", "secret": "KEY", "header": "X-Api-Key"}}
        yield server


def ask(stack, program, name="agent", **settings):
    stack.repo.pattern(name, command=["python3", "-c", program], user="agent-a", **settings)
    return stack.repo.ask(pattern=name)


def test_an_agent_searches_for_the_key_and_does_not_find_it(stack, api):
    echoed, url, found = stack.printed(ask(stack, SEARCH, apis=api.apis)).splitlines()
    assert found == "[]"
    assert url == "http://127.0.0.1:8473/v1"
    assert json.loads(echoed) == {"got": "[secret]"}
    assert [(each.path, each.headers["X-Api-Key"]) for each in api.asked] == [("/v1/echo", KEY)]
    wait_for(lambda: not any(stack.data.glob("nodes/local/runs/*")))
    stored = contents_of(*stack.data.rglob("*"), stack.log, stack.repo.path)
    assert [path.name for path in stored if KEY.encode() in stored[path]] == ["KEY.json"]

    stack.ocx("secret", "set", "HELD", stdin=f"sk-{secrets.token_hex(16)}")
    found = stack.printed(ask(stack, SEARCH, apis=api.apis, secrets=["HELD"])).splitlines()[-1]
    assert found == "['environment', 'memory', 'process']"


def test_each_variable_leads_to_its_own_api_however_the_program_connects(stack, api):
    program = """
import http.client, os, urllib.parse, urllib.request
own, other, proxy = (urllib.parse.urlsplit(os.environ[name]).netloc for name in ("MODEL_URL", "OTHER", "HTTP_PROXY"))
def get(host, target, tunnel=None):
    connection = http.client.HTTPConnection(host)
    tunnel and connection.set_tunnel(tunnel)
    connection.request("GET", target)
    print(connection.getresponse().status)
get(own, "/direct"), get(proxy, f"http://{own}/proxied?a"), get(proxy, "/tunnelled", own), get(other, "/other")
get(own, "http://HOST/absolute"), get(own, "//HOST/slashes"), get(proxy, "http://HOST/unlisted")
"""
    with scripted_api.serving() as other:
        host = other.url.removeprefix("http://")
        apis = api.apis | {"OTHER": {"url": other.url}}
        run = ask(stack, program.replace("HOST", host), apis=apis, limits={"network": ["listed.test"]})
        assert stack.printed(run).split() == ["200", "200", "200", "200", "403", "200", "403"]
    assert [each.path for each in api.asked] == ["/direct", "/proxied?a", "/tunnelled", f"/{host}/slashes"]
    assert [(each.path, each.headers["X-Api-Key"]) for each in other.asked] == [("/other", None)]


def test_the_rules_for_secrets_hold_for_an_apis_key(stack, api):
    stack.repo.pattern("check", command=["sh", "-c", 'echo "[$MODEL_URL]"'], apis=api.apis)
    assert stack.printed(ask(stack, "import os; os.system('ocx trial check')")).strip() == "[]"

    stack.ocx("secret", "set", "CONFINED", "--pattern", "another", stdin=KEY[::-1])
    for secret, why in (("CONFINED", "only for the patterns another"), ("MISSING", "ocx secret set MISSING")):
        ended = stack.ended(ask(stack, "", apis={"MODEL_URL": api.apis["MODEL_URL"] | {"secret": secret}}))
        assert ended["outcome"] == "refused"
        assert why in ended["note"]


SPENDER = """
import itertools, os, urllib.error, urllib.request
print('{"input_tokens": 1, "cost": 0.5}')
open("work.txt", "w").write("So far")
for _ in itertools.islice(itertools.count(), CALLS):
    try:
        urllib.request.urlopen(os.environ["MODEL_URL"], b"{}").read()
    except urllib.error.HTTPError:
        pass
"""


def test_a_limit_and_the_cap_end_a_run_and_keep_its_work(stack, api, admin):
    def spend(calls, **limits):
        api.asked.clear()
        answer = {"input_tokens": "input_tokens", "cost": "cost"}
        return ask(stack, SPENDER.replace("CALLS", str(calls)), apis=api.apis, answer=answer, limits=limits)

    api.script = lambda request: request.answer({"usage": {"input_tokens": 900, "output_tokens": 100}})
    ended = stack.ended(run := spend(2, tokens=2000))
    assert ended["outcome"] == "succeeded"
    assert ended["usage"].items() >= {"input_tokens": 1800, "output_tokens": 200, "measured": True, "cost": 0.5}.items()
    stack.settle()
    assert "Tokens, measured 1,800 in" in as_read(admin.http.get(f"/projects/demo/runs/{run}/").text)

    for calls in (None, 3):  # it would never end, or it ends by itself
        ended = stack.ended(spend(calls, tokens=2500))
        assert ended["outcome"] == "failed"
        assert ended["limit"] == "tokens"
        assert ended["note"] == 'Used more than 2,500 tokens. An admin can raise "limits.tokens".'
        assert stack.repo.tree(ended["result"])["work.txt"][1] == b"So far"
        assert len(api.asked) == 3

    stack.repo.wiki("cap/monthly", block("cap", tokens=9500))
    ended = stack.ended(spend(None))
    assert ended["outcome"] == "stopped"
    assert "passed its monthly cap" in ended["note"]
    assert "work.txt" in stack.repo.tree(ended["result"])
    assert len(api.asked) == 2
    assert "has used 10,000 tokens this month" in stack.ended(spend(1))["note"]
    stack.repo.wiki("cap/monthly", "")
