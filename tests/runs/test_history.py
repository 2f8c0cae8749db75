"""A rebuild gives back the same runs, and repeats none."""

import pytest

from ocxweb.mirror import sync
from patterns.models import Pattern
from runs.models import Run
from tests.support.server import mirror


def test_32_capabilities_that_changed_rewrite_no_history(each_fossil, repo, server):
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
    hold = server.begin()
    before, receipts = mirror(), repo.repository.last_receipt()
    for login, letters in {"dev": "", "dev2": "2", "member": "a", "outsider": "i"}.items():
        repo.grant(login, letters)
    server.lose_database()
    assert mirror() == before
    assert repo.repository.last_receipt() == receipts
    assert Pattern.objects.get().settings == {"command": ["true"]}
    assert (server.run(refused).outcome, server.run(waiting).held) == ("refused", True)
    assert server.node.claim() is None
    assert server.node.finish(hold).status_code == 200
    assert repo.kinds(hold.run) == ["started", "ended"]


def test_32_what_came_after_ocxs_last_write_is_judged_by_today(repo, server):
    repo.pattern("test", command=["true"])
    server.refusal(repo.ask("member", pattern="test"))
    repo.grant("member", "4i")
    run = repo.ask("member", pattern="test")
    server.lose_database()
    assert server.carry_out() == run


def test_a_rebuild_keeps_leases(repo, server):
    run = repo.shell("true")
    server.sync()
    hold = server.node.claim().hold
    sync.rebuild(server.project)
    assert server.node.claim() is None
    assert server.node.call("start", hold).status_code == 200
    assert repo.kinds(run) == ["started"]


@pytest.mark.parametrize("kind", ["started", "ended"])
@pytest.mark.parametrize("database", ["kept", "lost"])
def test_a_shunned_report_is_written_again_without_the_programs_text(repo, server, kind, database):
    run = repo.shell("true")
    server.carry_out(log=b"a leaked secret\n")
    (report,) = repo.reports(run, kind)
    repo.shun(report.hash)
    server.sync() if database == "kept" else server.lose_database()
    (again,) = repo.reports(run, kind)
    assert (again.sender, again.fields) == ("ocx", report.fields)
    assert "leaked" not in again.text
    server.lose_database()
    repo.fossil("rebuild", repo.path)
    assert not repo.repository.blobs([report.hash])
    server.lose_database()
    assert (server.run(run).outcome, server.run(run).node) == ("succeeded", "local")
    assert sorted(repo.kinds(run)) == ["ended", "started"]


def test_a_shunned_request_is_stopped_and_hidden(repo, server):
    run = repo.shell("true", manual=True, prompt="a leaked secret")
    server.sync()
    repo.shun(run)
    assert (server.run(run).outcome, Run.objects.get().prompt) == ("stopped", "")
    assert server.browser("admin").get(f"/projects/demo/runs/{run}/").status_code == 404
