"""Every tool through every interface of a real `ocx up`."""

import asyncio
import json
import re
import signal
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from core.tools import registry
from tests.support import wait_for
from tests.support.dashboard import Dashboard, fetch, visitor
from tests.support.repo import password
from tests.support.stack import UNTIL_RELEASED
from tests.support.world import arguments, populate, remember

ENV = {"OCX_CALLS_PER_MINUTE": "80000"}
# The real command, called again and again in one process: loading Django takes longer than all the calls.
COMMANDS = """
import json, sys
from click.testing import CliRunner
from ocxweb.cli import main
for line in sys.stdin:
    done = CliRunner().invoke(main, json.loads(line))
    print(json.dumps([done.exit_code, done.stdout or done.stderr or repr(done.exception)]), flush=True)
"""


@pytest.fixture(scope="module")
def world(_shared):
    world = populate(_shared.repo)
    _shared.ended(world.run)
    _shared.settle()
    world.token = _shared.ocx("token", "dev", "--local", "--memory-write").stdout.strip()
    world.remote = {"OCX_URL": _shared.url, "OCX_TOKEN": world.token, "OCX_DATA": "/nowhere"}
    world.headers = {"Authorization": f"Bearer {world.token}"}
    world.call = lambda tool, **given: fetch(
        f"{_shared.url}/api/v1/tools/{tool}/", "POST", json=given, headers=world.headers
    ).json()
    remember(world, world.call)
    with Dashboard(_shared) as admin:
        admin.post("/projects/demo/memory/decide/", item=world.item, act="promote")
    return world


def fossil_session(client, stack):
    client.post("/login", data={"u": "dev", "p": password("dev")}, headers={"Referer": f"{stack.fossil_url}/login"})
    return re.search(r'name="proof" value="([^"]+)"', client.get("/ext/ocx/status/").text)[1]


def test_every_tool_gives_the_same_answer_through_every_interface(stack, world):
    def manual_run():
        run = stack.repo.ask(pattern="test", manual=True, node="absent")
        wait_for(lambda: stack.query("SELECT 1 FROM runs_run WHERE hash = ?", run))
        return run

    def persons_run(taken):
        run = stack.repo.ask(pattern="person")
        wait_for(lambda: stack.query("SELECT 1 FROM runs_run WHERE hash = ?", run))
        if taken:
            world.call("take", run=run)
        return run

    calls = arguments(world, manual_run, persons_run, lambda: world.call("brain_search", query="marmot")["retrieval"])
    calls["stage"] = lambda: {"app": "site", "wait": 60}
    assert set(calls) == set(registry.all_tools())

    def as_form(given):
        return {key: value if isinstance(value, str) else json.dumps(value) for key, value in given.items()}

    def command(shell, name, given, *more):
        words = [f"--{key}" if value is True else f"--{key}={as_form(given)[key]}" for key, value in given.items()]
        print(json.dumps([name, "--json", *words, *more]), file=shell.stdin, flush=True)
        status, printed = json.loads(shell.stdout.readline())
        assert status == 0, printed
        return json.loads(printed)

    async def through_all():
        async with AsyncExitStack() as holds:
            web, fossil = (
                holds.enter_context(Dashboard(stack, "dev")),
                holds.enter_context(visitor(base_url=stack.fossil_url)),
            )
            proof = fossil_session(fossil, stack)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            remote, local = (
                holds.enter_context(subprocess.Popen([sys.executable, "-c", COMMANDS], env=stack.env | env, **pipes))
                for env in (world.remote, {})
            )
            interfaces = {
                "REST": lambda name, given: world.call(name, **given),
                "remote command": lambda name, given: command(remote, name, given),
                "local command": lambda name, given: command(local, name, given, "--user", "dev"),
                "form": lambda name, given: web.post(f"/tools/{name}/?json=on", **as_form(given)).json(),
                "Fossil": lambda name, given: fossil.post(
                    f"/ext/ocx/{name}/?json=on", data=as_form(given) | {"proof": proof}
                ).json(),
            }
            clients = {}
            for mode in ("auto", "legacy"):
                http = await holds.enter_async_context(
                    httpx2.AsyncClient(headers=world.headers, trust_env=False, timeout=90)
                )
                words, env = (
                    (["mcp"], world.remote)
                    if mode == "auto"
                    else (["mcp", "--user", "dev", "--local", "--memory-write"], stack.env)
                )
                targets = {"HTTP": streamable_http_client(f"{stack.url}/mcp", http_client=http)}
                targets["standard input"] = mcp.StdioServerParameters(command=stack.program, args=words, env=env)
                for transport, target in targets.items():
                    client = clients[f"MCP by {transport}, {mode}"] = await holds.enter_async_context(
                        mcp.Client(target, mode=mode)
                    )
                    assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
                    assert client.instructions == fetch(f"{stack.url}/llms.txt").text
                    listed = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
                    assert listed == {name: not tool.writes for name, tool in registry.all_tools().items()}
                    refused = await client.call_tool("log", {"run": "abcdef"})
                    assert refused.is_error is True
                    assert "No run" in refused.content[0].text
            for name, given in calls.items():
                answers = {interface: call(name, given()) for interface, call in interfaces.items()}
                answers |= {
                    interface: (await client.call_tool(name, given())).structured_content
                    for interface, client in clients.items()
                }
                if registry.find(name).writes:  # each call made an artifact of its own
                    varying = r"[0-9a-f]{24,}|(?:(?<=run )|(?<=merge ))[0-9a-f]{10}|\d{4}-\d\d-\d\dT[\d:.]+Z"
                    texts = {interface: re.sub(varying, "X", json.dumps(each)) for interface, each in answers.items()}
                    answers = {interface: re.sub(r'"seconds": [\d.]+', "", text) for interface, text in texts.items()}
                assert "detail" not in answers["REST"]
                assert answers == dict.fromkeys(answers, answers["REST"]), name
                assert len(answers) == 9, name

    asyncio.run(through_all())


def test_fossil_serves_the_tools_only_to_its_own_forms_and_people(stack, world):
    with visitor(base_url=stack.fossil_url) as fossil:
        assert fossil.get("/ext/ocx").status_code == 403
        proof, before = fossil_session(fossil, stack), len(stack.repo.said())
        assert "/ext/ocx/read_file/" in fossil.get("/ext/ocx").text
        assert "print(1)" in fossil.get("/ext/ocx/read_file/?path=src/a.py").text
        assert fossil.post("/ext/ocx/post/", data={"text": "Hi"}).status_code == 403
        foreign = {"Referer": f"http://127.0.0.1:{stack.port}/"}
        assert fossil.post("/ext/ocx/post/", data={"text": "Hi", "proof": proof}, headers=foreign).status_code == 403
        assert fossil.get("/ext/ocx/post/?text=Hi").status_code == 200
        assert len(stack.repo.said()) == before


def test_the_command_line_follows_a_run_and_exits_as_it_did(stack, world):
    stack.repo.pattern("fails", command=["sh", "-c", "printf 'one\\033]0;title\\007\\n'; exit 3"], checkout=False)
    stack.repo.pattern("slow", command=["sh", "-c", UNTIL_RELEASED], checkout=False)
    stack.settle()
    done = stack.ocx("create", "test", "--wait", **world.remote)
    assert done.returncode == 0
    assert done.stdout == "héllo\n"
    done = stack.ocx("create", "fails", "--wait")
    assert done.returncode == 1
    assert done.stdout == "one\n"
    assert "failed. The program exited with 3" in done.stderr
    assert json.loads(stack.ocx("create", "fails", "--wait", "--json", **world.remote).stdout)["exit"] == 3
    command = [stack.program, "create", "slow", "--wait"]
    with subprocess.Popen(
        command, env=stack.env | world.remote, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as following:
        assert following.stdout.readline() == "waiting\n"
        following.send_signal(signal.SIGINT)
        run = re.search(r"ocx stop (\w+)", following.stderr.read())[1]
    assert following.returncode == 130
    assert stack.ocx("stop", run, **world.remote).returncode == 0
    assert re.search(r"outcome +stopped", stack.ocx("status", run, "--wait", "60", **world.remote).stdout)


def test_the_command_line_for_people(stack, world):
    def ocx(*words, **env):
        done = stack.ocx(*words, **world.remote | env)
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout + done.stderr

    assert re.search(r"ID +PATTERN +STATE.*\nlocal +ready", ocx("status")[1], re.DOTALL)
    assert ocx("read-file", "src/a.py") == (0, "print(1)\n")
    assert ocx("post", world.thread[:8], "Two words")[0] == ocx("post", "A new thread")[0] == 0
    assert "    Two words" in ocx("read_thread", world.thread)[1]
    assert "Text for the program" in ocx("create", "--help")[1]
    assert "read_diff" in ocx("--help")[1]
    completed = ocx(_OCX_COMPLETE="bash_complete", COMP_WORDS="ocx create --pro", COMP_CWORD="2")[1]
    assert completed.split() == ["plain,--prompt", "plain,--project"]
    assert "complete -o" in ocx("completion", "bash")[1]
    failures = {
        (2, "PATTERN is missing"): ocx("create"),
        (2, "Did you mean status?"): ocx("stats"),
        (1, "names no branch"): ocx("stage", "site", "--checkout", "absent"),
        (1, "Bearer TOKEN"): ocx("status", OCX_TOKEN="wrong"),
        (1, "must begin with https://"): ocx("status", OCX_URL="127.0.0.1:1"),
        (1, "dashboard's address"): ocx("status", OCX_URL=stack.fossil_url),
    }
    assert [
        (code, words) for (code, words), (found, text) in failures.items() if found != code or words not in text
    ] == []


@pytest.mark.parametrize("words", [["status"], ["--help"]])
def test_the_remote_command_line_loads_neither_django_nor_what_only_linux_has(stack, world, words):
    absent = "dict.fromkeys(['django', 'fcntl', 'pwd', 'grp', 'resource', 'termios', 'psutil'])"
    script = f"import sys; sys.modules.update({absent}); from ocxweb.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, *words], env=stack.env | world.remote, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_schemathesis_finds_no_fault_and_no_answer_outside_the_schema(stack, world, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    # Real ids, so that it gets past the lookups. A call that waits would only cost time.
    known = {"project": "demo", "query.wait": 0, "body.wait": 0}
    settings = "\n".join(f'"{name}" = {json.dumps(value)}' for name, value in known.items())
    lists = {
        "runs": world.run,
        "patterns": "test",
        "nodes": "local",
        "apps": "site",
        "receipts": "2",
        "chat-messages": "1",
    }
    lists |= dict.fromkeys(["threads", "posts", "artifacts"], world.thread) | {"checkins": world.checkin}
    lists |= {"tasks": "mend", "comparisons": world.comparison}
    lists |= {"tickets": world.ticket, "ticket-changes": world.change, "wiki-versions": world.page}
    lists |= {
        "technotes": world.technote,
        "attachments": world.attachment,
        "releases": stack.repo.answers(world.stage)[0].hash,
    }
    real = {f"/api/v1/{name}/{{id}}/": {"path.id": key} for name, key in lists.items()}
    real["/api/v1/runs/{id}/log/"] = {"path.id": world.run}
    for name, given in arguments(world, lambda: world.run, lambda _: world.run).items():
        real[f"/api/v1/tools/{name}/"] = {
            f"body.{key}": value for key, value in given().items() if isinstance(value, str)
        }
    for path, values in real.items():
        pairs = ", ".join(f'"{name}" = {json.dumps(value)}' for name, value in (known | values).items())
        settings += f'\n[[operations]]\ninclude-path = "{path}"\nparameters = {{ {pairs} }}'
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{settings}\n")
    token, posts = stack.ocx("token", "admin", "--memory-write").stdout.strip(), len(stack.repo.said())
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{stack.url}/api/v1/schema/", "--checks", checks]
    command += ["-H", f"Authorization: Bearer {token}", "--max-examples=12", "--seed=1", "--phases=fuzzing"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout[-6000:]
    assert int(re.search(r"Tested: (\d+)", done.stdout)[1]) >= 55
    assert len(stack.repo.said()) > posts


def test_a_large_request_that_is_refused_unread_gets_its_refusal(stack):
    with visitor() as client:
        answers = [client.post(f"{stack.url}/api/v1/tools/post/", content=b"x" * 900_000) for _ in range(15)]
    assert {each.status_code for each in answers} == {401}
