"""A rebuild is many transactions, so others meet it half done."""

import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from django.db import connection

from core.accounts import people
from core.mirror import heartbeat, outbox, reader, rebuilding, sync
from core.mirror.models import Project, Rebuilding
from nodes import registry
from ocxlib import archives, paths
from ocxlib.fossil import ext
from ocxlib.tools.definition import Tool
from ops import backup, run_notifications
from releases import controller, private_auth, retention
from releases.host.access_messages import Question
from runs import badges, views
from tests.support.repo import Repo
from tests.support.server import mirror

STEPS = ["Emptying the mirror", "Copying artifacts", "Reading messages"]


class Interrupted(Exception):
    pass


def interrupt(step=STEPS[0], times=1):
    """Leaves the home project as a rebuild would that was killed after this step's batch."""
    seen = []

    def progress(name, *_):
        seen.append(name)
        if seen.count(step) == times:
            raise Interrupted

    with pytest.raises(Interrupted):
        sync.rebuild(Project.objects.get(name="demo"), progress)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(rebuilding, "_ROWS", 2)
    monkeypatch.setattr(reader, "_BATCH_SECONDS", 0)


@pytest.mark.parametrize(("step", "times"), [(STEPS[0], 1), (STEPS[0], 6), (STEPS[1], 1), (STEPS[2], 2), (STEPS[2], 6)])
def test_an_interrupted_rebuild_loses_nothing_and_launches_nothing_twice(repo, server, step, times):
    ended, running, waiting = (repo.shell("true") for _ in range(3))
    server.carry_out()
    lease_id = server.begin()
    before, receipts = mirror(), repo.repository.last_receipt()
    interrupt(step, times)
    assert server.node.claim() is None
    assert server.node.call("start", lease_id).status_code == 503
    assert server.node.finish(lease_id).status_code == 503
    server.sync()
    assert (mirror(), repo.repository.last_receipt()) == (before, receipts)
    assert server.node.finish(lease_id).status_code == 200
    assert server.carry_out() == waiting
    assert server.node.claim() is None
    assert [repo.kinds(each) for each in (ended, running, waiting)] == [["started", "ended"]] * 3


@pytest.mark.parametrize("step", STEPS)
def test_another_project_has_the_nodes_and_their_slots_while_the_home_project_is_rebuilt(repo, server, tmp_path, step):
    with Repo(tmp_path / "well.fossil") as well:
        server.attach(well)
        registry.configure("local", user="ocx", slots=1, labels=["new"])
        server.sweep()
        repo.shell("true")
        lease_id, pages = server.begin(), well.repository.value("SELECT count(*) FROM event WHERE type = 'w'")
        well.pattern("labelled", command=["true"], checkout=False, labels=["new"])
        run = well.ask(pattern="labelled")
        sync.catch_up(project := Project.objects.get(name="well"))
        interrupt(step)
        assert server.node.claim() is None
        assert server.node.finish(lease_id).status_code == 503  # the result waits on the node's disk
        theirs = server.node.claim().lease_id
        assert server.node.call("start", theirs).status_code == server.node.finish(theirs).status_code == 200
        assert server.api("dev").get(f"/api/v1/runs/{run}/?project=well").json()["outcome"] == "succeeded"
        registry.copy_pages(project)
        sync.catch_up(project)
        assert well.repository.value("SELECT count(*) FROM event WHERE type = 'w'") == pages + 1


def rebuild_with_visitors(visit):
    """Calls `visit` after each batch, in another thread and so on another connection."""
    steps = set()

    def in_thread():
        with closing(connection):
            visit()

    def progress(step, *_):
        if not Project.objects.get().ready:
            steps.add(step)
            with ThreadPoolExecutor(1) as thread:
                thread.submit(in_thread).result()

    heartbeat.beat(heartbeat.WEB)
    sync.rebuild(Project.objects.get(), progress)
    assert steps >= set(STEPS)


@pytest.mark.django_db(transaction=True)
def test_reads_go_on_during_a_rebuild(repo, server, monkeypatch):
    monkeypatch.setattr(rebuilding, "_ROWS", 1000)
    repo.post("Otters hold hands")
    run = repo.shell("true")
    server.carry_out(log=b"Its output")
    browser, api = server.browser("admin"), server.api("admin")
    badge = badges.url("demo", "test")
    paths_read = ("/api/v1/runs/", f"/api/v1/runs/{run}/", f"/api/v1/runs/{run}/log/", badge)

    def answers():
        return [api.get(path).text for path in paths_read], api.call("search", query="otters")

    def visit():
        assert answers() == before
        for page in ("/", "/projects/demo/runs/", f"/projects/demo/runs/{run}/"):
            response = browser.get(page)
            assert response.status_code == 200, page
            assert run[:10] in response.text, page
            assert "shows the project as it was before" in response.text, page

    before = answers()
    assert "Its output" in before[0][2]
    assert before[1]["results"]
    rebuild_with_visitors(visit)
    assert "as it was before" not in browser.get("/").text
    assert list(paths.inside("rebuilds").iterdir()) == []


@pytest.mark.django_db(transaction=True)
def test_a_write_and_what_came_since_the_rebuild_began_must_wait(repo, server, monkeypatch):
    monkeypatch.setattr(rebuilding, "_ROWS", 1000)
    repo.shell("true")
    server.carry_out()
    browser, api, later = server.browser("admin"), server.api("admin"), []

    def visit():
        later[:] = later or [repo.post("Later")]
        assert "rebuilding its mirror" in api.error("read_thread", 503, thread=later[0])
        assert browser.get(f"/projects/demo/runs/{later[0]}/").status_code == 503
        assert "rebuilding its mirror" in api.error("post", 503, text="Hello", title="Hello")

    rebuild_with_visitors(visit)
    assert [each.text for each in repo.said()][-1] == "Later"


@pytest.mark.django_db(transaction=True)
def test_a_right_that_ends_during_a_rebuild_ends_at_once(repo, server, monkeypatch):
    monkeypatch.setattr(rebuilding, "_ROWS", 1000)
    repo.wiki("Plans", "Otters")
    server.sync()
    api = server.api("dev")

    def visit():
        repo.grant("dev", "oj")
        assert "Otters" in api.send("read_wiki", page="Plans").text
        repo.grant("dev", "o")
        assert api.send("read_wiki", page="Plans").status_code == 403

    rebuild_with_visitors(visit)


@pytest.mark.django_db(transaction=True)
def test_what_is_shunned_during_a_rebuild_is_not_shown(repo, server, monkeypatch):
    monkeypatch.setattr(rebuilding, "_ROWS", 1000)
    post, api = repo.post("A password"), server.api("dev")
    repo.shell("true")
    server.sync()

    def visit():
        if post not in repo.repository.shunned():
            assert "A password" in api.send("read_thread", thread=post).text
            repo.shun(post)
        assert "rebuilding its mirror" in api.error("read_thread", 503, thread=post)

    rebuild_with_visitors(visit)


@pytest.mark.django_db(transaction=True)
def test_a_tool_does_not_wait_for_a_snapshot_to_change(repo, server, monkeypatch):
    monkeypatch.setattr(rebuilding, "_ROWS", 1000)
    run, api, waits = repo.shell("true"), server.api("dev"), []
    server.sync()
    monkeypatch.setattr(Tool, "call", lambda _tool, _actor, given: waits.append(given["wait"]) or {})
    rebuild_with_visitors(lambda: api.call("status", run=run, wait=60))
    assert set(waits) == {1}


def test_a_snapshot_that_was_left_behind_is_not_read_once_the_repository_is_replaced(repo, server):
    repo.post("Hello")
    server.sync()
    (left := paths.inside("rebuilds") / "demo").touch()
    Project.objects.update(fingerprint="another file's")
    seen = []
    sync.catch_up(server.project, lambda *_: seen.append(left.exists()))
    assert set(seen) == {False}


def test_after_an_interrupted_rebuild_readers_are_told_and_sign_in_goes_on(repo, server):
    run = repo.shell("true")
    server.carry_out()
    interrupt(STEPS[2], 2)
    browser, api = server.browser("admin"), server.api("admin")
    for page in ("/", "/projects/demo/runs/", f"/projects/demo/runs/{run}/", "/admin/nodes/node/add/"):
        response = browser.get(page)
        assert (response.status_code, "rebuilding its mirror" in response.text) == (503, True), page
    for page in ("/settings/", "/people/", "/imports/"):
        assert browser.get(page).status_code == 200, page
    listed = browser.get("/admin/mirror/post/")
    assert "rebuilding its mirror" in listed.text
    assert run[:10] not in listed.text
    assert [api.get(path).status_code for path in ("/api/v1/", "/api/v1/runs/")] == [200, 503]
    assert "rebuilding its mirror" in api.error("status", 503, run=run)
    assert "rebuilding its mirror" in api.error("post", 503, text="Hello", title="Hello")
    assert 'ocx_runs_ended_total{outcome="succeeded"' not in api.get("/metrics").text
    server.sync()
    assert 'ocx_runs_ended_total{outcome="succeeded"' in api.get("/metrics").text
    assert browser.get(f"/projects/demo/runs/{run}/").status_code == 200


def test_a_backup_does_not_wait_for_a_rebuild(repo, server, tmp_path):
    repo.shell("true")
    server.sync()
    interrupt(STEPS[1])
    with paths.turn("demo.project"):
        assert backup.write(tmp_path / "backup.zip") == backup.Written(tmp_path / "backup.zip")
    assert "projects/demo.fossil" in zipfile.ZipFile(tmp_path / "backup.zip").namelist()


def test_a_mail_takes_no_log_from_half_a_mirror(repo, server):
    repo.shell("false")
    key = f"demo/{server.carry_out(outcome='failed', log=b'Its output')}"
    admin = people.actor(server.project, "admin")
    assert "Its output" in run_notifications.end_of_log(key, admin)
    Project.objects.update(ready=False)
    assert run_notifications.end_of_log(key, admin) == ""


def test_a_page_that_rebuilds_keep_overtaking_is_not_shown(server, monkeypatch):
    browser, live = server.browser("dev"), views.live

    def overtaken(*arguments):
        sync.rebuild(Project.objects.get())
        return live(*arguments)

    monkeypatch.setattr(views, "live", overtaken)
    assert browser.get("/").status_code == 503


@pytest.mark.parametrize("is_over", [False, True])
def test_what_was_decided_before_or_during_a_rebuild_is_not_written(repo, server, is_over):
    before = Project.objects.get()
    interrupt()
    during = Project.objects.get()
    if is_over:
        server.sync()
    for project in (before, during):
        with pytest.raises(Rebuilding):
            outbox.add(project, repo.draft("From half a mirror"))


def test_apps_keep_their_archives_and_addresses(repo, server):
    repo.app("site", private=True)
    repo.app("script", serve="cgi", command=["true"], ext=True)
    repo.commit({"index.html": "Hello"})
    answer = server.answer(repo.stage("site"))
    assert answer.fields["kind"] == "staged", answer.text
    (archive,) = archives.folder_of("demo").glob("*.tar")
    os.utime(archive, (0, 0))
    controller._maintain_apps()
    before = Project.objects.get()
    interrupt(STEPS[1])
    with suppress(Rebuilding):
        retention.clean(before)
    controller._maintain_apps()
    assert archive.exists()
    assert (ext.root() / "script").exists()
    with pytest.raises(Rebuilding):
        private_auth.decide(Question.model_construct(project="demo", app="site"))
