"""What must not cost more in a larger repository. The measure is SQLite's own count of steps, which has no noise."""

import re
import sqlite3
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F

from core.mirror import sync
from core.mirror.models import Finding, Outgoing, Post, Project, Receipt
from ocxlib.fossil.repository import Repository
from ocxweb import tasks
from runs.models import Run
from tests import bench_history, bench_pages
from tests.support import block
from tests.support.repo import Repo
from tests.support.server import Server, mirror

_RUNS = 300


@pytest.fixture
def large(tmp_path, db):
    bench_history.generate(tmp_path / "large.fossil", 5 * _RUNS, long_thread=20)
    with Repo(tmp_path / "large.fossil", create=False) as repo:
        yield Server(repo)


@contextmanager
def steps_of(db, unit=100):
    """A cached statement carries its remainder over, so a small count is exact only with a unit of 1."""
    counted = []
    db.set_progress_handler(lambda: counted.append(1), unit)
    try:
        yield counted
    finally:
        db.set_progress_handler(None, 0)


@contextmanager
def recorded():
    queries = []

    def record(execute, sql, parameters, *rest):
        queries.append((sql, parameters))
        return execute(sql, parameters, *rest)

    with connection.execute_wrapper(record):
        yield queries


def analyze_as_if_long():
    """From 3.46 on, SQLite scans a table that is no larger than the statistics' sample. A long history is larger."""
    if sqlite3.sqlite_version_info >= (3, 46):
        with connection.cursor() as cursor:
            cursor.execute(f"PRAGMA analysis_limit = {_RUNS // 3}")
            cursor.execute("ANALYZE")


def scans(queries):
    """Those that read many more rows than they give. Reading every run takes five steps or more for each."""
    found = []
    for sql, parameters in {(sql, tuple(parameters)) for sql, parameters in queries if sql.startswith("SELECT")}:
        with steps_of(connection.connection) as steps, connection.cursor() as cursor:
            rows = cursor.execute(sql, parameters).fetchall()
        if 100 * len(steps) > 4 * _RUNS + 150 * len(rows):
            plan = [step for *_, step in connection.cursor().execute(f"EXPLAIN QUERY PLAN {sql}", parameters)]
            found.append(f"{len(steps)}00 steps: {sql[sql.index(' FROM ') :]} {plan}")
    return found


def test_a_long_history_is_mirrored_in_few_queries_and_then_scanned_by_nothing(large):
    repo, browser, api = large.repo, large.browser("admin"), large.api("admin")
    assert Run.objects.filter(state="ended", node="local").exclude(started=None).count() == _RUNS
    assert not Finding.objects.exists()
    assert not Outgoing.objects.exists()
    assert scans([Post.objects.filter(mimetype="none").query.sql_with_params()])

    addresses = bench_pages.addresses("large", lambda path: api.get(path).json())
    repo.pattern("each", command=["true"], on=["trunk"])
    large.sync()
    browser.get(addresses["/memory/"])  # builds the index
    with recorded() as queries:
        for path in addresses.values():
            assert (api if path.startswith("/api/") else browser).get(path).status_code == 200
        repo.ask(pattern="test")
        repo.ticket(title="A ticket", icomment=block("run", pattern="test"))
        repo.commit({"new": "It starts a run."})
        for _ in range(3):
            large.carry_out()
        large.sweep()
    analyze_as_if_long()
    # The admin site counts its rows. A filter that no index serves stops at a page's worth.
    found = scans(each for each in queries if "COUNT(*)" not in each[0] and " LIKE " not in each[0])
    assert not found, "\n".join(found)

    live = mirror()
    with recorded() as queries:
        sync.rebuild(large.project)
    assert len(queries) < Receipt.objects.count() / 3
    assert mirror() == live


def test_runs_that_no_node_takes_cost_a_claim_nothing(repo, server):
    def claim_steps(more):
        repo.push("dev", *(repo.draft(block("run", pattern="never", checkout=f"b{number}")) for number in range(more)))
        wanted = repo.ask(pattern="test")
        server.sync()
        analyze_as_if_long()
        with steps_of(connection.connection, unit=1) as steps:
            lease_id = server.node.claim().lease_id
        assert lease_id.run == wanted
        server.node.call("start", lease_id)
        server.node.finish(lease_id)
        return len(steps)

    repo.pattern("test", command=["true"], checkout=False)
    repo.pattern("never", command=["true"], labels=["absent"])
    behind_a_few = claim_steps(3)
    assert claim_steps(_RUNS) < behind_a_few + _RUNS


def test_runs_that_each_name_another_absent_node_are_read_only_once(repo, server):
    repo.pattern("test", command=["true"], checkout=False)
    repo.push("admin", *(repo.draft(block("run", pattern="test", node=f"n{each}"), "admin") for each in range(_RUNS)))
    server.sync()
    assert Run.objects.filter(offered=True).values("queue").distinct().count() == _RUNS
    assert server.node.claim() is None
    wanted = repo.ask("admin", pattern="test")
    server.sync()
    with recorded() as queries:
        assert server.node.claim().lease_id.run == wanted
    assert len(queries) < _RUNS / 5


def test_the_metrics_read_old_runs_once_and_count_all(large):
    def succeeded():
        with recorded() as queries:
            text = api.get("/metrics").text
        found = re.search(r'^ocx_runs_ended_total{outcome="succeeded",project="large"} (\d+)', text, re.MULTILINE)
        waits = re.search(r'^ocx_run_wait_seconds_count{project="large"} (\d+)', text, re.MULTILINE)
        assert int(found[1]) == Run.objects.filter(outcome="succeeded").count()
        assert int(waits[1]) == Run.objects.exclude(started_at=None).count()
        return queries

    api = large.api("admin")
    Run.objects.update(ended_at=F("ended_at") - timedelta(days=1))
    for _ in range(2):
        large.repo.ask(pattern="test")
        large.carry_out()
        queries = succeeded()
    analyze_as_if_long()
    steps = []
    for sql, parameters in (each for each in queries if "runs_run" in each[0]):
        with steps_of(connection.connection) as counted:
            connection.cursor().execute(sql, parameters).fetchall()
        steps += counted
    assert 100 * len(steps) < 4 * _RUNS


def test_the_overview_makes_no_query_for_each_app(repo, server):
    def count_queries(first, last):
        for number in range(first, last):
            repo.app(f"app{number}")
            assert server.answer(repo.stage(f"app{number}")).fields["kind"] == "staged"
        with recorded() as queries:
            assert browser.get("/").text.count("A release waits") == last
        return len(queries)

    repo.commit({"index.html": "Hello"})
    browser = server.browser("admin")
    for_one = count_queries(0, 1)
    assert count_queries(1, 6) - for_one < 5


def test_a_project_at_rest_is_swept_seldom_and_a_busy_one_each_time(repo, server):
    def is_swept():
        server.sync()
        return bool(tasks.worth_sweeping(Project.all_ready(), minute))

    minute = 1
    assert [is_swept(), is_swept()] == [True, False]
    minute = 2
    assert not is_swept()
    minute = 60
    assert [is_swept(), is_swept()] == [True, False]
    repo.pattern("nightly", command=["true"], schedule="0 0 1 1 *")
    assert [is_swept(), is_swept()] == [True, False]
    minute = 61
    assert [is_swept(), is_swept()] == [True, False]
    repo.post("A plain post")
    assert [is_swept(), is_swept()] == [True, False]
    repo.shell("true")
    assert [is_swept(), is_swept()] == [True, True]
    server.carry_out()
    assert [is_swept(), is_swept()] == [True, False]


def test_new_artifacts_are_found_without_a_scan(each_fossil, repo):
    repo.push("dev", *(b"file %d" % number for number in range(1000)))
    repo.commit({"late": "It comes later."}, without=["late"])
    with Repository(repo.path) as repository:
        repository.received_after(0)
        for content in (b"new", b"It comes later.", b"newer"):
            before, name = repository.last_receipt(), repo.push("dev", content)
            with steps_of(repository._db) as steps:
                rids = repository.received_after(before)
            assert [blob.hash for blob in repository.blobs(rids)] == [name]
            assert len(steps) < 10
        assert len(repository.received_after(before - 2)) == 3
