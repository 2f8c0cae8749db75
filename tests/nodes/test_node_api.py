"""Claims and leases, with the test in the node's place."""

import json
import zlib
from datetime import timedelta
from urllib.parse import urlencode

import httpx
import pytest
from django.db import OperationalError
from django.utils import timezone

from core.accounts import tokens
from core.mirror import outbox, sync
from core.mirror.models import Heartbeat, Outgoing
from nodes import placement, wire
from nodes.worker import slot
from nodes.worker.context import NodeContext
from ocxlib.fossil import users
from ocxlib.fossil.cards import name_of
from ocxlib.protocol.messages import Ended, Started
from ocxweb import hot_queries
from runs import receivers
from runs.models import Lease, Run
from tests.support import block
from tests.support.repo import Repo
from tests.support.server import NodeCalls


def fall_silent(server, server_up_for=3600):
    now = timezone.now()
    Lease.objects.update(renewed=now - timedelta(seconds=31))
    Heartbeat.objects.update_or_create(
        part="web", defaults={"since": now - timedelta(seconds=server_up_for), "at": now}
    )
    server.sweep()


def test_an_expired_claim_cannot_start(repo, server):
    run = repo.shell("true")
    server.sync()
    stale = server.node.claim().lease_id
    fall_silent(server)
    fresh = server.node.claim().lease_id
    assert [server.node.call("start", each).status_code for each in (stale, fresh, stale, fresh)] == [
        410,
        200,
        410,
        200,
    ]
    assert server.node.call("abandon", wire.Abandon(lease_id=stale, why="gave up")).status_code == 410
    assert repo.kinds(run) == ["started"]


def test_a_silent_node_loses_its_run_and_the_output_so_far_is_kept(repo, server):
    run = repo.shell("true")
    lease_id = server.begin()
    server.node.call("log", wire.Output(lease_id=lease_id, offset=0, data=b"so far\n"))
    fall_silent(server)
    assert server.node.finish(lease_id).status_code == 410
    (ended,) = repo.reports(run, "ended")
    assert ended.sender == "ocx"
    assert ended.fields["outcome"] == "lost"
    assert repo.stored(ended.fields["log"]) == b"so far\n"
    assert server.node.claim() is None


def test_time_that_the_server_was_down_does_not_count(repo, server):
    run = repo.shell("true")
    lease_id = server.begin()
    fall_silent(server, server_up_for=5)
    assert server.node.finish(lease_id).status_code == 200
    assert server.run(run).outcome == "succeeded"


def test_a_result_sent_twice_is_written_once(repo, server):
    run = repo.shell("true")
    lease_id = server.begin()
    assert [server.node.finish(lease_id).status_code for _ in range(2)] == [200, 410]
    assert repo.kinds(run) == ["started", "ended"]


def test_a_stop_between_the_claim_and_the_start_prevents_the_start(repo, server):
    run = repo.shell("true")
    server.sync()
    lease_id = server.node.claim().lease_id
    repo.tell("stop", run)
    server.sync()
    assert server.node.call("start", lease_id).status_code == 410
    assert [(each.fields["kind"], each.fields["outcome"]) for each in repo.reports(run)] == [("ended", "stopped")]


def test_a_node_acts_only_on_its_own_runs(repo, server):
    other = server.add_node("other")
    run = repo.shell("true")
    lease_id = server.begin()
    calls = {
        "start": lease_id,
        "log": wire.Output(lease_id=lease_id, offset=0, data=b"x"),
        "abandon": wire.Abandon(lease_id=lease_id, why=""),
    }
    assert {other.call(name, body).status_code for name, body in calls.items()} | {
        other.finish(lease_id).status_code
    } == {410}
    assert server.run(run).state == "running"
    assert (
        other.tool(lease_id, "status")[0]
        == other.call("push", wire.Push(lease_id=lease_id, comment="")).status_code
        == 410
    )
    assert other.client.post(f"/node/v1/archive?{urlencode(lease_id.model_dump())}").status_code == 410
    Lease.objects.update(renewed=(long_ago := timezone.now() - timedelta(days=1)))
    other.beat(lease_id)
    assert Lease.objects.get().renewed == long_ago
    fall_silent(server)
    before = len(repo.said())
    for node in (other, server.node, server.node):
        assert node.call("late", wire.Late(lease_id=lease_id, log=b"late\n")).status_code == 200
    assert [each.sender for each in repo.said()[before:]] == ["node-local"]


@pytest.mark.parametrize("indent", ["", " ", "\t"])
def test_the_relay_passes_on_no_push_even_where_anyone_may_push(repo, server, indent):
    repo.sql("UPDATE user SET cap = 'goi' WHERE login = 'nobody'")
    lines = [f"push {'a' * 40} {repo.repository.project_code}", f"file {name_of(b'# x')} 3", "# x"]
    cards = "".join(f"{indent}{line}\n" for line in lines).encode()
    body = len(cards).to_bytes(4) + zlib.compress(cards)
    assert server.node.client.post("/node/v1/fossil/demo/", body, "application/x-fossil").status_code == 403


def test_a_new_token_ends_the_fossil_password_that_the_old_one_gave(repo, server):
    given = [server.add_node("other").call("hello").json()["sources"][0]["password"] for _ in range(2)]
    user = users.find(repo.repository, "node-other")
    assert [users.password_matches(repo.repository, user, each) for each in given] == [False, True]


@pytest.mark.parametrize("call", ["hello", "beat", "claim", "start", "log", "finish", "abandon"])
def test_only_a_nodes_token_opens_the_node_api(server, call):
    assert {NodeCalls(token).call(call).status_code for token in ("", "wrong", tokens.issue("admin"))} == {401}


def test_output_that_is_sent_twice_or_out_of_turn_is_stored_once_in_order(repo, server):
    repo.shell("true")
    lease_id = server.begin()
    parts = [(0, b"one "), (0, b"one "), (99, b"lost"), (4, b"two")]
    offsets = [
        server.node.call("log", wire.Output(lease_id=lease_id, offset=at, data=data)).json()["offset"]
        for at, data in parts
    ]
    assert offsets == [4, 4, 4, 7]
    assert server.browser("dev").get(f"/projects/demo/runs/{lease_id.run}/log/").getvalue() == b"one two"


def test_a_run_that_no_one_takes_is_refused_in_the_end(repo, server):
    run = repo.shell("true", node="elsewhere", limits={"wait_seconds": 60})
    server.sweep()
    assert server.run(run).state == "waiting"
    Run.objects.update(asked_at=timezone.now() - timedelta(seconds=62), due=timezone.now())
    server.sweep()
    assert 'within 60 s, its "limits.wait_seconds"' in server.refusal(run)


def test_a_waiting_run_says_what_it_waits_for(repo, server):
    def reason(run):
        return placement.waits_for(server.run(run))

    repo.pattern("big", command=["true"], labels=["gpu"])
    assert 'has the label "gpu"' in reason(repo.ask(pattern="big"))
    assert "to start it" in reason(repo.shell("true", manual=True))
    first, _, third = (repo.shell("true") for _ in range(3))
    assert "local is offline" in reason(first)
    assert server.node.beat(hears_redis=False)["free_slots"] == 2
    assert [bool(server.node.claim()) for _ in range(3)] == [True, True, False]
    assert "has claimed it" in reason(first)
    assert "slots are busy on local" in reason(third)
    repo.wiki("node/local", block("node", paused=True, slots=9))
    assert "local is paused" in reason(third)
    assert server.node.claim() is None


def test_a_program_is_told_only_what_its_asker_may_read(repo, server):
    repo.pattern("open", command=["cat"], ask=["anyone"])
    root = repo.post("Confidential")
    for sender in ("dev", "outsider"):
        repo.post(block("run", pattern="open"), sender, to=root)
    server.sync()
    told = [json.loads(server.node.claim().stdin) for _ in range(2)]
    assert [(each["from"], "Confidential" in str(each["thread"])) for each in told] == [
        ("dev", True),
        ("outsider", False),
    ]


def test_a_log_is_not_kept_far_past_its_runs_limit(repo, server):
    repo.shell("yes", limits={"output_mb": 1})
    lease_id, part = server.begin(), 1 << 19
    for offset in range(0, 8 * part, part):
        answer = server.node.call("log", wire.Output(lease_id=lease_id, offset=offset, data=b"y" * part))
        assert answer.json()["offset"] == offset + part  # or the node would send it again
    assert len(server.browser("dev").get(f"/projects/demo/runs/{lease_id.run}/log/").getvalue()) == 2 << 20


def finish_and_claim(server, lease_id):
    result = wire.Result(lease_id=lease_id, ended=Ended(run=lease_id.run, outcome="succeeded"), wants_next=True)
    return wire.Finished.model_validate_json(server.node.call("finish", result).content)


def test_while_runs_wait_an_ended_shares_its_push_with_the_next_started(repo, server):
    first, second = repo.shell("true"), repo.shell("true")
    answer = finish_and_claim(server, server.begin())
    assert answer.queued
    assert answer.next.lease_id.run == second
    sync.catch_up(server.project, sending=False)  # as the sync worker does at a change
    assert repo.kinds(first) == ["started"]
    receipt = repo.repository.last_receipt()
    assert server.node.call("start", answer.next.lease_id).json()["pushed"]
    assert repo.kinds(first) == ["started", "ended"]
    assert repo.repository.last_receipt() == receipt + 1
    assert finish_and_claim(server, answer.next.lease_id) == wire.Finished(queued=False, next=None)
    assert repo.kinds(second) == ["started", "ended"]


def test_an_ended_waits_for_no_run_of_another_project(repo, server, tmp_path):
    with Repo(tmp_path / "other.fossil") as other:
        server.attach(other)
        first = repo.shell("true")
        lease_id = server.begin()
        second = other.shell("true")
        server.sync()
        answer = finish_and_claim(server, lease_id)
        assert answer.next.lease_id.run == second
        assert not answer.queued
        assert repo.kinds(first) == ["started", "ended"]


def test_the_next_run_reaches_its_slot_though_the_last_ones_push_fails(repo, server, tmp_path, monkeypatch):
    def fail(project):
        raise OperationalError("disk I/O error")

    with Repo(tmp_path / "other.fossil") as other:
        server.attach(other)
        first = repo.shell("true")
        lease_id = server.begin()
        second = other.shell("true")
        server.sync()
        with monkeypatch.context() as broken:
            broken.setattr(sync, "catch_up", fail)
            answer = finish_and_claim(server, lease_id)
        assert answer.queued
        assert answer.next.lease_id.run == second
        server.sync()
        assert repo.kinds(first) == ["started", "ended"]


@pytest.mark.parametrize("on_ticket", [False, True])
def test_a_run_whose_started_cannot_be_read_is_lost_and_not_launched_again(repo, server, monkeypatch, on_ticket):
    def fail_at_started(run, message, arrival, apply=receivers._apply):
        assert not isinstance(message, Started)
        apply(run, message, arrival)

    monkeypatch.setattr(receivers, "_apply", fail_at_started)
    request = block("run", command=["true"], checkout=False)
    repo.ticket("admin", icomment=request) if on_ticket else repo.post(request, "admin")
    server.sync()
    assert server.node.call("start", server.node.claim().lease_id).status_code == 200
    server.sync()
    fall_silent(server)
    assert server.node.claim() is None
    assert Run.objects.get().outcome == "lost"


def test_a_lease_whose_run_is_gone_keeps_its_project_swept_until_it_is_over(repo, server):
    server.sync()
    Lease.objects.create(run_id=Run.key_of("demo", "0" * 64), node="local", claim="1", renewed=timezone.now())
    assert list(hot_queries.projects_with_work()) == ["demo"]
    fall_silent(server)
    assert not Lease.objects.exists()
    assert not hot_queries.projects_with_work()


def test_no_proxy_may_keep_an_answer(server):
    assert server.node.call("claim", wire.Wire())["Cache-Control"] == "no-store"


def start_unmirrored(repo, server):
    run = repo.shell("true")
    server.sync()
    lease_id = server.node.claim().lease_id
    assert server.node.call("start", lease_id).status_code == 200
    assert repo.kinds(run) == ["started"]
    assert Run.objects.get().state == "waiting"
    return lease_id


@pytest.mark.parametrize(
    ("call", "outcome"),
    [
        (lambda node, lease_id: node.finish(lease_id), "succeeded"),
        (lambda node, lease_id: node.finish(lease_id, files={"kept": b"x"}), "succeeded"),
        (lambda node, lease_id: node.call("abandon", wire.Abandon(lease_id=lease_id, why="broke")), "lost"),
        (lambda node, lease_id: node.call("log", wire.Output(lease_id=lease_id, offset=0, data=b"x")), ""),
        (lambda node, lease_id: node.call("start", lease_id), ""),
    ],
)
def test_a_program_may_overtake_the_mirroring_of_its_started(repo, server, call, outcome):
    lease_id = start_unmirrored(repo, server)
    assert call(server.node, lease_id).status_code == 200
    run = Run.objects.get()
    assert run.node == "local"
    assert run.outcome == outcome
    assert repo.kinds(run.hash) == ["started", *["ended"] * bool(outcome)]
    assert not Outgoing.objects.exists()


def test_a_started_that_fossil_has_is_not_pushed_again(repo, server, monkeypatch):
    start_unmirrored(repo, server)
    senders, push = [], outbox.push
    monkeypatch.setattr(outbox, "push", lambda *arguments: senders.append(arguments[1]) or push(*arguments))
    server.sync()
    assert "node-local" not in senders
    assert Run.objects.get().state == "running"
    assert not Outgoing.objects.exists()


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_stop_that_meets_the_push_of_started_prevents_the_launch(repo, server, monkeypatch, is_mirrored):
    def after_a_stop(*arguments):
        repo.tell("stop", run)
        if is_mirrored:
            sync.catch_up(server.project, sending=False)
        return send(*arguments)

    run, send = repo.shell("true"), sync.send_outbox
    server.sync()
    lease_id = server.node.claim().lease_id
    monkeypatch.setattr(sync, "send_outbox", after_a_stop)
    assert "dev" in server.node.call("start", lease_id).json()["stop"]


def test_the_sync_worker_sends_what_its_reading_brings_about(repo, server):
    run = repo.ask(pattern="unknown")
    sync.catch_up(server.project, sending=False)
    assert repo.kinds(run) == ["ended"]


def test_a_slot_carries_out_its_runs_and_leaves_no_result_behind(repo, server, monkeypatch):
    def send(transport, request):
        response = server.node.client.post(request.url.path, request.content, "application/json")
        return httpx.Response(response.status_code, headers=dict(response.headers), content=response.content)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", send)
    monkeypatch.setattr(slot, "_REPORT_SECONDS", 600)  # its thread could not see the test's transaction
    runs = [repo.shell("true"), repo.shell("false")]
    repo.pattern("elsewhere", command=["true"], labels=["other"])
    repo.ask(pattern="elsewhere")
    server.sync()
    context = NodeContext("local", "http://localhost", "token")
    slot.take_runs(context)
    assert [repo.reports(run, "ended")[0].fields["outcome"] for run in runs] == ["succeeded", "failed"]
    assert list(context.spool.iterdir()) == []
    assert Run.objects.filter(offered=True).count() == 1
