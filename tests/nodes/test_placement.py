"""Which node gets which run, and how nodes come and go."""

import shutil
from datetime import timedelta

import httpx
from django.db.models import F
from django.utils import timezone

from nodes import placement, registry, wire
from nodes.models import NodeStatus
from nodes.worker import enrollment
from ocxlib import broker
from runs.models import Run
from tests.support.server import Api, NodeCalls


def test_the_oldest_goes_first_but_senders_take_turns(repo, server):
    repo.pattern("test", command=["true"], checkout=False)
    many = [repo.ask(pattern="test") for _ in range(5)]
    few = [repo.ask("dev2", pattern="test") for _ in range(2)]
    server.sync()
    Run.objects.update(asked_at=F("asked_at") - timedelta(minutes=1))
    assert [server.carry_out() for _ in range(7)] == [many[0], few[0], many[1], few[1], *many[2:]]


def test_labels_and_patterns_decide_and_a_run_that_waits_blocks_no_other(repo, server):
    gpu = server.add_node("gpu", labels=["GPU "], slots=1)
    registry.configure("gpu", user="admin", patterns=["train"])
    for name, labels in (("train", ["gpu"]), ("render", ["gpu"]), ("test", [])):
        repo.pattern(name, command=["true"], labels=labels)
    render, train, busy, test = (repo.ask(pattern=name) for name in ("render", "train", "train", "test"))
    server.sync()
    assert gpu.beat()["slots"] == 1
    assert gpu.claim().lease_id.run == train
    assert gpu.claim() is None
    assert server.node.claim().lease_id.run == test
    assert server.node.claim() is None
    assert placement.waits_for(server.run(render)).startswith("No node offers this")
    assert placement.waits_for(server.run(busy)).startswith("All slots are busy on gpu")


def test_a_node_leaves_what_it_cannot_start_to_one_that_can(repo, server):
    repo.pattern("boxed", command=["true"], image="localhost/any")
    other, boxed, plain = server.add_node("other"), repo.ask(pattern="boxed"), repo.shell("true")
    server.sync()
    server.node.beat(engines=[]), other.beat(engines=["podman"], problem="No bubblewrap.")
    assert server.node.claim().lease_id.run == plain
    assert server.node.claim() is None
    other.beat(engines=[])
    assert server.node.claim().lease_id.run == boxed


def test_a_node_is_told_to_try_its_engines_once_a_pattern_names_an_image(repo, server):
    repo.pattern("plain", command=["true"])
    server.sync()
    assert not server.node.beat()["needs_engine"]
    repo.pattern("boxed", command=["true"], image="localhost/any")
    server.sync()
    assert server.node.beat()["needs_engine"]
    assert not server.node.beat(engines=[])["needs_engine"]


def test_emptying_a_nodes_page_removes_it_and_ends_its_runs(repo, server):
    other, run = server.add_node("other"), repo.shell("true", node="other")
    server.sync()
    other.call("start", other.claim().lease_id)
    repo.wiki("node/other", "")
    server.sync(), server.sweep()
    assert other.call("hello").status_code == 401
    assert server.run(run).outcome == "lost"
    assert repo.repository.value("SELECT cap FROM user WHERE login = 'node-other'") == ""


def test_the_join_token_gives_only_a_pool_name_that_is_not_in_use(server, settings):
    joiner = NodeCalls("j" * 32)
    assert joiner.call("join").status_code == 401
    settings.JOIN_TOKEN = "j" * 32

    def join():
        return NodeCalls(joiner.call("join").json()["token"])

    first, second = join(), join()
    assert [each.call("hello").json()["name"] for each in (first, second)] == ["pool-1", "pool-2"]
    assert joiner.call("hello").status_code == 401
    assert first.call("join").status_code == 401
    NodeStatus.objects.filter(name="pool-1").update(seen=timezone.now() - timedelta(minutes=1))
    assert join().call("hello").json()["name"] == "pool-1"
    assert first.call("hello").status_code == 401


def test_a_replica_does_not_take_the_name_of_one_beside_it_that_has_yet_to_beat(server, settings, monkeypatch):
    def send(transport, request):
        response = Api("").post(request.url.path, request.content, "application/json", headers=dict(request.headers))
        return httpx.Response(response.status_code, headers=dict(response.headers), content=response.content)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", send)
    settings.JOIN_TOKEN = "j" * 32
    first, _, lock = enrollment.enter("http://localhost", "", settings.JOIN_TOKEN)
    NodeStatus.objects.update(seen=None)
    with lock:
        second, _, other = enrollment.enter("http://localhost", "", settings.JOIN_TOKEN)
    with other:
        assert first.client.hello().name == "pool-1"
        assert second.name == "pool-2"
    for context in (first, second):
        shutil.rmtree(context.folder)


def test_a_node_of_another_version_is_told_so(server):
    client = Api(registry.grant_access("local"))
    response = client.post("/node/v1/claim", "{}", "application/json", headers={"OCX-Node": "0"})
    assert response.status_code == 409
    assert "version" in response.text


def test_a_node_is_woken_for_a_new_run_and_for_one_given_back(
    repo, server, monkeypatch, django_capture_on_commit_callbacks
):
    woken = []
    monkeypatch.setattr(broker, "send", lambda app, task, queue: woken.append(queue))
    server.node.beat(hears_redis=True)
    repo.shell("true")
    with django_capture_on_commit_callbacks(execute=True):
        server.sync()
    assert woken == ["node.local"]
    lease_id = server.node.claim().lease_id
    with django_capture_on_commit_callbacks(execute=True):
        server.node.call("abandon", wire.Abandon(lease_id=lease_id, why="is stopping"))
    assert woken == ["node.local", "node.local"]
