"""Parts die, and each request still gets at most one launch and exactly one answer."""

import signal
import sqlite3
from contextlib import closing

import pytest
import redis

from ocxlib import broker
from tests.support import block, wait_for
from tests.support.stack import UNTIL_RELEASED, arguments_of, is_alive, marker, sleepers

ENV = {"OCX_LEASE_SECONDS": "4"}


def answered_once(stack, run, outcome):
    assert stack.ended(run)["outcome"] == outcome
    stack.settle()
    assert stack.repo.kinds(run) == ["started", "ended"]
    wait_for(lambda: not stack.workspaces(), "no workspace")


def sleeping_run(stack):
    mark = marker()
    run = stack.repo.shell(f"echo waiting; setsid sleep {mark}")
    stack.await_output(run)
    (program,) = wait_for(lambda: sleepers(mark))
    return run, program


def kept_results(stack):
    return list(stack.data.glob("nodes/local/runs/*/result.json"))


def test_a_node_dies_between_claim_and_started(stack):
    with stack.stalled_pulls():
        stack.repo.commit({"new": marker()})
        run = stack.repo.shell("echo once", checkout="trunk")
        first = wait_for(lambda: stack.claim_of(run))
        stack.kill("node")
        wait_for(lambda: stack.claim_of(run) not in (first, None), "a second claim")
        assert stack.repo.kinds(run) == []
    answered_once(stack, run, "succeeded")


def test_a_node_dies_and_restarts(stack):
    run, program = sleeping_run(stack)
    stack.kill("node")
    wait_for(lambda: not is_alive(program), "the container's death")
    answered_once(stack, run, "lost")
    assert stack.printed(run) == "waiting\n"


def test_a_node_dies_and_its_lease_ends(stack):
    run, program = sleeping_run(stack)
    with stack.without("node"):
        assert "silent for more than 4 s" in stack.ended(run)["note"]
        assert not is_alive(program)
    answered_once(stack, run, "lost")


def test_a_slot_dies_and_its_node_lives(stack):
    node = stack.part("node")
    run, program = sleeping_run(stack)
    (slot,) = set(node.children()) & set(program.parents())
    slot.kill()
    answered_once(stack, run, "lost")
    assert is_alive(program) is False
    assert stack.part("node") == node
    both = [stack.repo.shell(UNTIL_RELEASED) for _ in range(2)]
    for each in both:
        stack.await_output(each)
    for each in both:
        stack.release(each)
        stack.ended(each)


def test_a_slot_dies_during_its_runs_trial(stack):
    stack.repo.commit({"a": "1"})
    stack.repo.pattern("long", command=["sleep", mark := marker()])
    stack.repo.pattern("tries", command=["ocx", "trial", "long"], user="agent-trier")
    run = stack.repo.post(block("run", pattern="tries"))
    (program,) = wait_for(lambda: sleepers(mark), "the trial")
    assert list(stack.scratch.glob("*/passing.*"))
    (slot,) = set(stack.part("node").children()) & set(program.parents())
    slot.kill()
    answered_once(stack, run, "lost")
    assert is_alive(program) is False
    assert list(stack.scratch.glob("*/passing.*")) == []


def test_server_and_node_die_before_ended_is_written(stack):
    run = stack.repo.shell(f"{UNTIL_RELEASED}; exit 7")
    stack.await_output(run)
    with stack.without("web"):
        stack.release(run)
        wait_for(lambda: kept_results(stack), "the result on the node's disk")
        stack.kill("node")
    answered_once(stack, run, "failed")
    assert stack.ended(run)["exit"] == 7
    assert stack.printed(run) == "waiting\nreleased\n"


def test_requests_arrive_while_ocx_is_down(stack):
    assert stack.stop() == []
    runs = [stack.repo.shell("true") for _ in range(5)]
    stopped = stack.repo.shell("true")
    stack.repo.tell("stop", stopped)
    stack.start()
    for run in runs:
        answered_once(stack, run, "succeeded")
    assert stack.repo.kinds(stopped) == ["ended"]


def test_redis_comes_back_empty(stack):
    going = stack.repo.shell(UNTIL_RELEASED)
    stack.await_output(going)
    with stack.without("redis"):
        assert "redis" in stack.problems()
        stack.settle()
    stack.settle()
    stack.release(going)
    answered_once(stack, going, "succeeded")


def test_a_wake_up_comes_many_times(stack):
    (socket,) = stack.scratch.glob("*/redis.sock")
    run = stack.repo.shell(UNTIL_RELEASED)
    with broker.celery_app("test", f"redis+socket://{socket}") as app:
        for _ in range(20):
            app.send_task(broker.WAKE, queue=broker.node_queue("local"))
    stack.await_output(run)
    stack.release(run)
    answered_once(stack, run, "succeeded")


def test_nothing_in_redis_ends_a_run_or_a_worker(stack):
    (socket,) = stack.scratch.glob("*/redis.sock")
    queue, parts = broker.node_queue("local"), [stack.part(name) for name in ("node", "worker")]
    with redis.Redis(unix_socket_path=str(socket)) as client, broker.celery_app("t", f"redis+socket://{socket}") as app:
        client.rpush(broker.SERVER_QUEUE, "no message")
        client.rpush(queue, "no message")
        for _ in range(50):
            app.send_task(broker.WAKE, queue=queue, time_limit=0.001)
        run = stack.repo.shell("sleep 0.2")
        wait_for(lambda: not client.llen(queue), "the node to go on reading")
    answered_once(stack, run, "succeeded")
    assert [stack.part(name) for name in ("node", "worker")] == parts
    assert "time limit" not in stack.output


def test_no_launch_until_started_is_confirmed(stack):
    mark = marker()
    with stack.stalled_pulls():
        stack.repo.commit({"new": mark})
        run = stack.repo.shell(f"sleep {mark}", checkout="trunk")
        wait_for(lambda: stack.claim_of(run) in [each.parent.name for each in stack.workspaces()], "its workspace")
        writes = stack.stalled_writes()
    with writes, stack.without("web"):
        wait_for(lambda: f"run={run}: " in stack.output, "the node to complain")
        assert sleepers(mark) == []
        assert stack.repo.kinds(run) == []
    (program,) = wait_for(lambda: sleepers(mark))
    assert stack.repo.kinds(run) == ["started"]
    program.kill()
    answered_once(stack, run, "failed")


def test_the_server_is_down_for_longer_than_a_lease(stack):
    run = stack.repo.shell(UNTIL_RELEASED)
    stack.await_output(run)
    overdue = "SELECT 1 FROM runs_lease, mirror_pulse WHERE part = 'worker' AND unixepoch(at) - unixepoch(renewed) > 7"
    with stack.without("web"):
        wait_for(lambda: stack.query(overdue), "a sweep long after the lease's end")
    stack.await_health()
    stack.settle()
    stack.release(run)
    answered_once(stack, run, "succeeded")


@pytest.mark.parametrize(("part", "named"), [("worker", {"sync", "worker"}), ("fossil", {"fossil"})])
def test_a_dead_part_is_named_and_then_restarted(stack, part, named):
    with stack.without(part):
        wait_for(lambda: named <= stack.problems().keys(), f"/healthz to name {part}")
        stack.repo.commit({"new": part})
        run = stack.repo.shell("true", checkout="trunk")
    answered_once(stack, run, "succeeded")


def test_another_program_holds_fossils_write_lock(stack):
    run = stack.repo.shell(UNTIL_RELEASED)
    stack.await_output(run)
    with closing(sqlite3.connect(stack.repo.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        stack.release(run)
        wait_for(lambda: "will be sent again" in stack.output, "a push to give up")
    answered_once(stack, run, "succeeded")


def test_the_database_is_deleted_after_capabilities_changed(stack):
    repo = stack.repo
    repo.pattern("test", command=["true"])
    repo.pattern("test", "dev2", command=["false"])
    done, refused = repo.ask(pattern="test"), repo.ask("member", pattern="test")
    waiting = repo.ask("dev2", pattern="test", manual=True)
    stack.ended(done), stack.ended(refused), stack.settle()
    history = "SELECT hash, asker, state, outcome, node, plan, started, ended FROM runs_run ORDER BY position"
    wait_for(lambda: not stack.query("SELECT 1 FROM mirror_outgoing"))
    before, posts = stack.query(history), len(repo.said())
    stack.stop()
    for login, capabilities in {"dev": "4", "dev2": "a", "member": "4i"}.items():
        repo.grant(login, capabilities)
    for path in stack.data.glob("ocx.sqlite3*"):
        path.unlink()
    stack.start()
    assert stack.query(history) == before
    rebuilt = stack.ocx("rebuild")
    assert "copying artifacts" in rebuilt.stdout
    assert "Rebuilt demo" in rebuilt.stdout
    assert stack.query(history) == before
    assert len(repo.said()) == posts
    repo.grant("dev", "4i")  # for the later tests
    repo.tell("start", waiting, "admin")
    answered_once(stack, waiting, "succeeded")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_shutting_down_stops_runs_and_leaves_no_process(stack, how):
    run, program = sleeping_run(stack)
    assert stack.stop(how) == []
    assert stack.process.returncode == 0
    assert is_alive(program) is False
    (ended,) = stack.repo.reports(run, "ended")
    assert ended.fields["outcome"] == "stopped"
    assert "shut down" in ended.fields["note"]
    assert stack.workspaces() == []
    stack.start()


def test_a_killed_supervisor_takes_its_parts_along(stack):
    run, program = sleeping_run(stack)
    left = [each for each in stack.stop(signal.SIGKILL) if "http" not in arguments_of(each)]
    wait_for(lambda: not is_alive(program))
    stack.start()
    answered_once(stack, run, "lost")
    others = [each for each in left if not any(word.endswith("fossil") for word in arguments_of(each)[:1])]
    assert list(filter(is_alive, others)) == []
