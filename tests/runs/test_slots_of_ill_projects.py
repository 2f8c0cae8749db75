"""Whatever ails a project, the slots and the pages go on serving the others."""

import shutil
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

import pytest
from django.utils import timezone

from core.mirror import heartbeat, outbox, sync
from core.mirror.models import Heartbeat, Outgoing, Project
from core.web import health
from nodes import placement, registry, wire
from ocxlib.errors import Corrupt, DiskFull, Unreadable
from ocxlib.fossil import administration
from ocxweb import mirror_handlers
from runs import leases
from runs import stdin as run_stdin
from runs.models import Lease, Run
from tests.support.damage import away, overwrite, put
from tests.support.repo import Repo


@pytest.fixture
def ill(server, tmp_path):
    with Repo(tmp_path / "ill.fossil") as ill:
        ill.commit({"a": "1"})
        server.attach(ill)
        server.sweep()
        yield ill


def missing(repo, _):
    return away(repo.path)


@contextmanager
def refusing(repo, _):
    administration.set_setting(repo.repository, "localauth", "1")
    yield
    administration.set_setting(repo.repository, "localauth", "0")


@contextmanager
def full(repo, monkeypatch):
    def push(repository, *rest):
        if repository.path == repo.path:
            raise DiskFull
        pushed(repository, *rest)

    with monkeypatch.context() as patch:
        pushed = outbox.push
        patch.setattr(outbox, "push", push)
        yield


def end_pauses():
    Project.objects.update(paused_until=None)


def carry_out_one(repo, server):
    """Of the home project, and with no look at any other."""
    run = repo.shell("true")
    sync.catch_up(server.project)
    while (lease_id := server.node.claim().lease_id).run != run:
        if server.node.call("start", lease_id).status_code == 200:
            server.node.finish(lease_id)
    assert server.node.call("start", lease_id).status_code == 200
    assert server.node.finish(lease_id).status_code == 200


@pytest.mark.parametrize("trouble", [missing, refusing, full])
def test_runs_that_cannot_start_give_their_slots_back_and_run_once_afterwards(repo, server, ill, trouble, monkeypatch):
    monkeypatch.setattr(leases, "_PAUSE", timedelta(days=1))
    theirs = [ill.shell("true") for _ in range(4)]
    server.sync()
    claimed = [server.node.claim().lease_id for _ in range(2)]
    with trouble(ill, monkeypatch):
        assert [server.node.call("start", each).status_code for each in claimed] == [410, 410]
        assert server.node.claim() is None
        assert "could not write" in placement.waits_for(Run.objects.get(hash=theirs[0]))
        assert ("writer" in health._project("ill")) == (trouble is refusing)
        carry_out_one(repo, server)
    end_pauses()
    server.sweep()
    assert [server.carry_out() for _ in theirs] == theirs
    assert [ill.kinds(each) for each in theirs] == [["started", "ended"]] * 4


def test_a_start_that_is_taken_back_leaves_no_file_in_the_outbox(repo, server, monkeypatch):
    repo.pattern("quick", command=["true"], checkout=False)
    repo.sql("UPDATE user SET cap = '2' WHERE login = 'nobody'")  # so its command is withheld, in a file
    repo.ask(pattern="quick")
    server.sync()
    with full(repo, monkeypatch):
        assert server.node.call("start", server.node.claim().lease_id).status_code == 410
    assert not Outgoing.objects.exists()


def test_a_start_that_fossil_has_stands_though_the_mirror_cannot_read_it(server, ill, monkeypatch):
    ill.shell("true"), ill.shell("true")
    server.sync()
    first, second, send = server.node.claim().lease_id, server.node.claim().lease_id, sync.send_outbox
    with ExitStack() as trouble, monkeypatch.context() as patch:
        patch.setattr(sync, "send_outbox", lambda *given: (send(*given), trouble.enter_context(away(ill.path)))[0])
        assert server.node.call("start", first).status_code == 200
    assert server.node.call("start", second).status_code == 200
    overwrite(ill.path, "delta")
    assert server.node.call("start", second).status_code == 200  # the first answer was lost


def test_a_run_whose_assignment_cannot_be_made_holds_no_slot(repo, server, ill, monkeypatch):
    def first(run, checkin):
        if run.project_id == "ill":
            raise Unreadable("It is away.")
        return "", 0

    ill.shell("true")
    server.sync()
    monkeypatch.setattr(run_stdin, "first", first)
    carry_out_one(repo, server)
    assert leases.busy_slots("local") == 0


def test_an_upload_or_a_last_log_that_must_wait_holds_no_slot(server, ill):
    ill.shell("true"), ill.shell("true")
    uploading, logging = server.begin(), server.begin()
    with away(ill.path):
        assert server.node.call("log", wire.Output(lease_id=logging, offset=0, data=b"a")).status_code == 503
        assert leases.busy_slots("local") == 2
        server.node.call("log", wire.Output(lease_id=logging, offset=0, data=b"a", is_over=True))
        server.node.call(f"artifacts?project=ill&run={uploading.run}&claim={uploading.claim}")
        assert leases.busy_slots("local") == 0


def test_runs_that_an_older_copy_lacks_hold_no_slot(server, ill, tmp_path):
    ill.repository.copy_to(older := tmp_path / "older")
    ill.shell("true")
    server.begin()
    administration.checkpoint(ill.path)
    for each in tmp_path.glob("ill.fossil*"):
        each.unlink()
    shutil.copy(older, ill.path)
    server.sync()
    assert leases.busy_slots("local") == 0


def test_a_lease_that_has_run_out_holds_no_slot_while_its_run_cannot_be_ended(server, ill):
    ill.shell("true")
    server.begin()
    with away(ill.path):
        assert leases.busy_slots("local") == 1
        now = timezone.now()
        Lease.objects.update(renewed=now - timedelta(hours=1))
        Heartbeat.objects.update_or_create(part=heartbeat.WEB, defaults={"since": now, "at": now})
        assert leases.busy_slots("local") == 1, "the server's own downtime counts against no lease"
        Heartbeat.objects.update(since=now - timedelta(hours=1))
        assert leases.busy_slots("local") == 0


def test_a_node_is_told_that_a_detached_projects_runs_are_gone_and_can_be_removed(server, ill):
    server.node = far = server.add_node("far")
    ill.shell("true"), ill.shell("true")
    running, claimed = server.begin(), far.claim().lease_id
    server.site.projects.pop()
    server.site.save()
    assert [far.finish(running).status_code, far.call("start", claimed).status_code] == [410, 410]
    assert far.call("late", wire.Late(lease_id=running, log=b"a")).status_code == 200
    assert not mirror_handlers.has_work()
    registry.remove(registry.named("far"), "admin")
    assert far.call("hello").status_code == 401


def test_damage_to_any_table_stays_in_its_project(repo, server, ill):
    token, pages = server.api("admin"), ["/", "/settings/", "/people/", "/imports/", "/projects/demo/nodes/"]
    tables = ill.repository.query("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    assert len(tables) > 20
    for (table,) in tables:
        ill.shell("true", checkout="trunk")
        server.sync()
        whole = overwrite(ill.path, table)
        with suppress(Corrupt, Unreadable):
            sync.catch_up(Project.objects.get(name="ill"))
        carry_out_one(repo, server)
        browser = server.browser("admin")
        answers = {page: browser.get(page, follow=True).status_code for page in pages}
        answers |= {page: token.get(page).status_code for page in ("/api/v1/", "/api/v1/runs/", "/metrics")}
        assert (table, answers) == (table, dict.fromkeys(answers, 200))
        administration.checkpoint(ill.path)
        put(ill.path, whole)
        end_pauses()
