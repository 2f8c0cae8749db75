"""A shared Redis, in which each node has a user of its own."""

import json
import subprocess
from contextlib import ExitStack, suppress

import httpx
import pytest
import redis

from nodes import wire
from ocxlib import broker
from tests.support import free_port, services, wait_for
from tests.support.repo import Repo
from tests.support.stack import Stack, marker, sleepers

pytestmark = pytest.mark.slow


class SharedRedis(ExitStack):
    def __init__(self):
        super().__init__()
        self.port = free_port()

    def restart(self, password, *rules):
        self.close()
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        command += ["--user", "default", "on", f">{password}", "~*", "&*", "+@all", *rules]
        self.enter_context(services.running(command, stdout=subprocess.DEVNULL))
        self.url = f"redis://:{password}@127.0.0.1:{self.port}/3"
        self.admin = self.enter_context(redis.Redis.from_url(self.url, decode_responses=True))
        wait_for(lambda: accepts(self.url), "Redis")

    def waits(self, node):
        return any(f"-node-{node}-" in each["user"] and each["cmd"] == "brpop" for each in self.admin.client_list())


def accepts(url):
    with suppress(redis.ConnectionError), redis.Redis.from_url(url) as client:
        return client.ping()
    return False


@pytest.fixture
def site(tmp_path):
    (tmp_path / "a").mkdir()
    with SharedRedis() as shared, Repo(tmp_path / "demo.fossil") as repo:
        with Stack(tmp_path, repo) as server, Stack(tmp_path / "a") as node:
            yield shared, server, node
        print(server.output, node.output)


def start(shared, server, node):
    server.env["OCX_REDIS_URL"] = shared.url
    server.start()
    node.env |= {"OCX_URL": server.url, "OCX_TOKEN": server.ocx("node", "add", "a").stdout.strip()}
    node.process = node.spawn("node", "up")
    wait_for(lambda: "is up" in node.output, "the node")
    return hello(server, node.env["OCX_TOKEN"])


def hello(server, token):
    headers = {"Authorization": f"Bearer {token}"}
    answer = httpx.post(f"{server.url}/node/v1/hello", json={}, headers=headers, trust_env=False, timeout=60)
    return wire.Welcome.model_validate_json(answer.content)


def is_woken(server):
    """Runs a program on node a. A slot that no wake-up started has a command line of its own."""
    mark = marker()
    run = server.repo.shell(f"sleep {mark}", node="a")
    (program,) = wait_for(lambda: sleepers(mark))
    words = [word for parent in program.parents() for word in parent.cmdline()]
    program.kill()
    server.ended(run)
    return "nodes.worker.slot" not in words


def test_a_nodes_user_only_waits_outlasts_a_restart_and_ends_with_the_node(site):
    shared, server, _ = site
    shared.restart("shared-secret")
    shared.admin.acl_setuser("ocx4-node-a-of-another-ocx")
    welcome = start(*site)
    assert "shared-secret" not in welcome.model_dump_json()
    wait_for(lambda: shared.waits("a") and shared.waits("local"), "both nodes, each as itself")
    wait_for(lambda: is_woken(server), "a wake-up")
    # The client offers its name and version to a newer Redis, and goes on if that is refused.
    assert [each for each in shared.admin.acl_log() if not each["object"].startswith("client|")] == []
    assert "ocx4-node-a-of-another-ocx" in shared.admin.acl_users()
    assert "Redis" not in server.ocx("doctor").stdout

    with redis.Redis.from_url(welcome.redis) as own:
        refused = [f"BRPOP {broker.SERVER_QUEUE} 1", "BRPOP node.local 1", "LPUSH node.a x", "SET x y", "KEYS *"]
        for command in [*refused, "PUBLISH ocx.events x", "SUBSCRIBE ocx.events", "FLUSHALL", "ACL USERS", "SELECT 4"]:
            with pytest.raises(redis.exceptions.NoPermissionError):
                own.execute_command(*command.split())

    shared.restart("shared-secret")
    wait_for(lambda: shared.waits("a"), "the node to be back in Redis")

    newer = hello(server, server.ocx("node", "add", "a").stdout.strip())
    wait_for(lambda: not accepts(welcome.redis), "the old token's user to end")
    assert accepts(newer.redis)
    assert server.ocx("node", "remove", "a").returncode == 0
    wait_for(lambda: not accepts(newer.redis) and not shared.waits("a"), "the node's user to end")


def test_a_redis_that_makes_no_users_is_offered_to_no_node(site):
    shared, server, _ = site
    shared.restart("shared-secret", "-acl|deluser")
    welcome = start(*site)
    assert (welcome.broker, welcome.redis, shared.admin.acl_users()) == ("", "", ["default"])
    assert not is_woken(server)
    assert "Redis does not let OCX make users" in server.ocx("doctor").stdout


def test_a_password_that_nodes_were_told_is_named_until_it_is_changed(site):
    shared, server, node = site
    shared.restart("old-secret")
    assert server.ocx("init", server.repo.path, OCX_REDIS_URL=shared.url).returncode == 0
    earlier = json.loads((server.data / "site.json").read_text())
    del earlier["told_redis_password"]
    (server.data / "site.json").write_text(json.dumps(earlier))
    node.env["OCX_REDIS_URL"] = shared.url
    start(*site)
    assert "told Redis's password to every node" in server.output
    assert "told Redis's password to every node" in server.ocx("doctor").stdout

    server.stop()
    shared.restart("new-secret")
    server.env["OCX_REDIS_URL"] = shared.url
    server.start()
    assert "Redis's password" not in server.output
    wait_for(lambda: shared.waits("a"), "the node, which was not restarted and has only the old password")
