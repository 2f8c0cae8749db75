"""A rebuild gives back the same runs, and repeats none."""

import pytest

from core.mirror import repository_setup, sync
from core.mirror.models import Project
from patterns.models import Pattern
from runs.models import Run
from tests.support import block
from tests.support.repo import Repo
from tests.support.server import mirror


def test_capabilities_that_changed_rewrite_no_history(each_fossil, repo, server):
    repo.grant("dev2", "a")
    repo.pattern("test", "dev2", command=["true"])
    repo.pattern("test", "member", command=["theirs"])
    repo.ask(pattern="test")
    server.carry_out()
    refused, waiting = repo.ask("member", pattern="test"), repo.ask(pattern="test", manual=True)
    repo.tell("start", waiting, "member")
    repo.tell("stop", waiting, "outsider")
    released = repo.ask(pattern="test", manual=True, node="elsewhere")
    repo.tell("start", released)
    repo.ask(pattern="test")
    lease_id = server.begin()
    before, receipts = mirror(), repo.repository.last_receipt()
    for login, capabilities in {"dev": "", "dev2": "2", "member": "a", "outsider": "i"}.items():
        repo.grant(login, capabilities)
    server.lose_database()
    assert mirror() == before
    assert repo.repository.last_receipt() == receipts
    assert Pattern.objects.get().settings == {"command": ["true"]}
    assert server.run(refused).outcome == "refused"
    assert server.run(waiting).held is True
    assert server.node.claim() is None
    assert server.node.finish(lease_id).status_code == 200
    assert repo.kinds(lease_id.run) == ["started", "ended"]


def test_what_came_after_ocxs_last_write_is_judged_by_today(repo, server):
    repo.pattern("test", command=["true"])
    server.refusal(repo.ask("member", pattern="test"))
    repo.grant("member", "4i")
    run = repo.ask("member", pattern="test")
    server.lose_database()
    assert server.carry_out() == run


def test_a_rebuild_keeps_a_started_runs_lease_and_takes_back_a_claim(repo, server):
    running, claimed = repo.shell("true"), repo.shell("true")
    started, taken_back = server.begin(), server.node.claim().lease_id
    sync.rebuild(server.project)
    assert server.node.call("start", taken_back).status_code == 410
    assert server.carry_out() == claimed
    assert server.node.claim() is None
    assert server.node.finish(started).status_code == 200
    assert repo.kinds(running) == repo.kinds(claimed) == ["started", "ended"]


@pytest.mark.parametrize("kind", ["started", "ended"])
@pytest.mark.parametrize("database", ["kept", "lost"])
def test_a_shunned_report_is_written_again_without_the_programs_text(repo, server, kind, database):
    run = repo.shell("true")
    server.carry_out(log=b"a leaked secret\n")
    (report,) = repo.reports(run, kind)
    repo.shun(report.hash)
    server.sync() if database == "kept" else server.lose_database()
    (again,) = repo.reports(run, kind)
    assert again.sender == "ocx"
    assert again.fields == report.fields
    assert "leaked" not in again.text
    server.lose_database()
    repo.fossil("rebuild", repo.path)
    assert not repo.repository.blobs([report.hash])
    server.lose_database()
    assert server.run(run).outcome == "succeeded"
    assert server.run(run).node == "local"
    assert sorted(repo.kinds(run)) == ["ended", "started"]


def test_a_shunned_request_is_stopped_and_hidden(repo, server):
    run = repo.shell("true", manual=True, prompt="a leaked secret")
    server.sync()
    repo.shun(run)
    assert server.run(run).outcome == "stopped"
    assert Run.objects.get().prompt == ""
    assert server.browser("admin").get(f"/projects/demo/runs/{run}/").status_code == 404


@pytest.mark.parametrize("uid", ["unused", "given to a person", "given to a node"])
def test_a_deleted_nodes_runs_stay_ended(repo, server, uid):
    old, run = server.add_node("old"), repo.shell("true")
    server.sync()
    lease_id = old.claim().lease_id
    old.call("start", lease_id)
    old.finish(lease_id)
    repo.sql("DELETE FROM user WHERE login = 'node-old'")
    if uid == "given to a person":
        repo.grant("newcomer", "4i")
    elif uid == "given to a node":
        server.add_node("new")
    server.lose_database()
    assert server.run(run).outcome == "succeeded"
    assert server.run(run).node == "old"
    assert server.node.claim() is None


@pytest.mark.parametrize("uid", ["free", "taken"])
def test_nothing_runs_again_after_ocxs_own_user_was_deleted(repo, server, uid):
    run = repo.shell("true")
    server.sync()
    repo.tell("stop", run)
    server.sync()
    repo.sql(
        "DELETE FROM user WHERE login = 'ocx'" if uid == "free" else "UPDATE user SET login = 'x' WHERE login = 'ocx'"
    )
    repository_setup.attach(repo.path, ["ocx"])
    server.lose_database()
    assert getattr(server.run(run), "outcome", None) == ("stopped" if uid == "free" else None)


def test_renaming_a_person_makes_no_forgery(repo, server):
    repo.pattern("test", command=["true"])
    repo.ask(pattern="test", manual=True)
    server.refusal(repo.ask(pattern="absent"))
    before = mirror()
    repo.sql("UPDATE user SET login = 'devon' WHERE login = 'dev'")
    server.lose_database()
    assert mirror() == before


def test_a_role_outlives_the_shunning_of_the_post_that_it_was_noted_on(repo, server):
    repo.pattern("test", command=["true"])
    waiting = repo.ask(pattern="test", manual=True)
    server.refusal(repo.ask("dev2", pattern="absent"))
    repo.grant("dev2", "4")
    spam = repo.ask("dev2", pattern="test")
    repo.tell("start", waiting, "dev2")
    server.sync()
    repo.shun(spam)
    server.refusal(repo.ask(pattern="absent"))
    server.lose_database()
    assert server.run(waiting).held


def test_a_moderated_request_counts_from_its_approval(repo, server):
    repo.pattern("open", command=["true"])
    repo.web("moderated", "/forume1", title="Hi", content=block("run", pattern="open"), submit="Submit")
    run = repo.newest()
    repo.sql("UPDATE rcvfrom SET mtime = mtime - 2 WHERE rcvid = (SELECT max(rcvid) FROM rcvfrom)")
    repo.pattern("open", command=["true"], ask=["anyone"])
    assert server.run(run) is None
    repo.web("admin", "/forume2", form_page=f"/forumpost/{run}", fpid=run, approve="Approve")
    assert server.run(run).offered
    before = mirror()
    server.lose_database()
    assert mirror() == before


def test_a_waiting_request_that_is_later_checked_in_still_waits(repo, server):
    repo.shell("true")
    server.carry_out()
    waiting = repo.shell("true", manual=True)
    server.sync()
    repo.commit({"copy": repo.repository.read(waiting)})
    server.sync()
    server.lose_database()
    assert server.run(waiting).held


def test_an_interrupted_first_sync_loses_no_page(repo, server, tmp_path):
    def interrupt(step, *_):
        if step.startswith("Reading"):
            raise InterruptedError

    with Repo(tmp_path / "other.fossil") as other:
        other.pattern("first", command=["true"])
        other.push("dev", *(other.draft(f"{{ocx {number}}}") for number in range(120)))
        other.pattern("last", command=["true"])
        server.site.add(other.path)
        server.site.save()
        repository_setup.attach(other.path, ["ocx"])
        project = Project.objects.create(name="other")
        with pytest.raises(InterruptedError):
            sync.catch_up(project, interrupt)
        sync.catch_up(project)
        assert list(Pattern.names(project)) == ["first", "last"]
