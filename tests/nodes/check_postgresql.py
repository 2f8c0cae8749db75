"""Real transactions from several connections. scripts/test runs this file on PostgreSQL alone."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import connection
from django.utils import timezone

from core.mirror import bulk, sync, transactions
from core.mirror.models import Post, Project, Receipt
from nodes import registry
from runs import leases
from runs.models import Lease
from tests.support.repo import Repo

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def other(server, tmp_path):
    with Repo(tmp_path / "other.fossil") as other:
        server.attach(other)
        yield other


def in_threads(work, things):
    """All at one moment, each with its own connection."""
    together = threading.Barrier(len(things))

    def run(thing):
        together.wait()
        try:
            return work(thing)
        finally:
            connection.close()

    with ThreadPoolExecutor(len(things)) as threads:
        return list(threads.map(run, things))


@contextmanager
def open_transaction(project, work=lambda: None):
    """On another connection, until the block ends."""
    opened, over = threading.Event(), threading.Event()

    def hold(_):
        with transactions.of(project):
            work()
            opened.set()
            over.wait()

    with ThreadPoolExecutor() as threads:
        held = threads.submit(in_threads, hold, [None])
        try:
            assert opened.wait(60)
            yield
        finally:
            over.set()
    held.result()


def test_claims_at_one_moment_share_out_the_runs_and_keep_to_the_slots(repo, server, other, monkeypatch):
    assert connection.vendor == "postgresql"
    monkeypatch.setattr(leases, "_CLAIM_SECONDS", 60)
    for each in [repo, other] * 6:
        each.shell("true")
    server.sync()

    def claims(slots):
        found = in_threads(lambda node: leases.claim(node, slots, lambda plan: True), ["node0", "node1"] * 8)
        return [lease.run_id for lease in found if lease]

    first = claims(slots=3)
    assert len(first) == 6
    assert Lease.objects.filter(node="node0").count() == 3
    everything = first + claims(slots=12)
    assert len(everything) == len(set(everything)) == 12


def test_a_projects_open_transaction_holds_up_only_that_project(repo, server, other):
    registry.configure("local", user="ocx", slots=2)
    repo.shell("true")
    running, older, newer = server.begin(), repo.shell("true"), other.shell("true")
    server.sync()
    with open_transaction("demo", lambda: Lease.objects.update(needs="o")):
        assert server.node.beat(running)["slots"] == 2
        lease_id = server.node.claim().lease_id
        assert server.node.call("start", lease_id).status_code == server.node.finish(lease_id).status_code == 200
        assert other.kinds(newer) == ["started", "ended"]
        assert server.node.claim() is None
        sync.rebuild(Project.objects.get(name="other"))
        server.browser("dev")
    assert server.carry_out() == older


def test_one_projects_transactions_take_turns(server):
    def count(_):
        with transactions.of("demo"):
            Project.objects.update(chat_cursor=Project.objects.get().chat_cursor + 1)

    in_threads(count, range(16))
    assert Project.objects.get().chat_cursor == 16


def test_projects_that_are_mirrored_at_one_moment_keep_their_own_rows(repo, server, other):
    def write(each):
        project = Project.objects.get(name=each.path.stem)
        return {sync.write(project, each.draft(f"{project.name} {number}")) for number in range(20)}

    for project, written in zip(("demo", "other"), in_threads(write, [repo, other]), strict=True):
        posts = Post.objects.filter(project=project, text__startswith=project, artifact__receipt__project=project)
        assert set(posts.values_list("artifact__hash", flat=True)) == written


def test_new_rows_get_their_own_keys_though_another_project_has_newer_ones(server, other):
    def receipt(project):
        return Receipt(project_id=project, number=999, at=timezone.now())

    def overtake(execute, sql, *rest):
        if sql.startswith("SELECT id"):
            in_threads(lambda each: each.save(), [receipt("other")])
        return execute(sql, *rest)

    with transactions.of("demo"), connection.execute_wrapper(overtake):
        bulk.insert([ours := receipt("demo")], read_keys=True)
    assert Receipt.objects.filter(number=999).count() == 2
    assert Receipt.objects.get(pk=ours.pk).project_id == "demo"


def test_text_that_postgresql_cannot_hold_causes_no_server_error(server):
    assert server.browser("dev").get("/projects/demo/patterns/a%00b/").status_code == 400
    assert server.api("dev").get("/api/v1/patterns/a%00b/").status_code == 404
