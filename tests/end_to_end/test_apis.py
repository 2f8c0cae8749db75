"""A pattern's `apis`, in real containers."""

import json
import secrets

import pytest

from tests.support import scripted_api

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
    stored = [path for path in (*stack.data.rglob("*"), stack.log, stack.repo.path) if path.is_file()]
    assert [path.name for path in stored if KEY.encode() in path.read_bytes()] == ["KEY.json"]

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
