"""A pipeline from its request to its one `ended`."""

import pytest

from core.mirror import audit, outbox
from core.mirror.models import Outgoing
from pipelines import scheduler
from runs.models import Run
from tests.support import block
from tests.support.pipelines import ask, claim_all, finish, jobs_of
from tests.support.server import mirror

FILE = """
jobs:
  lint: {steps: [ruff]}
  test:
    matrix: {python: ["3.11", "3.13"]}
    packages: ["python={python}"]
    steps: [pytest]
  build: {needs: [test, lint], steps: [make], artifacts: [dist]}
  publish: {needs: build, steps: [upload]}
"""
FIRST = ["lint", "test (3.11)", "test (3.13)"]


def ended(server, pipeline):
    server.sync()
    (report,) = server.repo.reports(pipeline, "ended")
    return report.fields


def statuses(server, pipeline):
    return {job["name"]: job["status"] for job in server.api("dev").call("read_pipeline", run=pipeline)["jobs"]}


def carry_out(server, **outcomes):
    """Returns the names of the jobs that ran."""
    names = []
    while claimed := claim_all(server):
        for name, assignment in claimed.items():
            finish(server, assignment, outcomes.get(name, "succeeded"))
        names += claimed
    return names


def test_jobs_run_in_order_and_the_request_gets_one_answer(server):
    pipeline = ask(server, FILE)
    first = claim_all(server)
    assert list(first) == FIRST
    assert first["test (3.13)"].plan.packages == ["python=3.13"]
    assert first["test (3.13)"].plan.env == {"MATRIX_PYTHON": "3.13"}
    for name in FIRST[:2]:
        finish(server, first[name])
    assert claim_all(server) == {}
    finish(server, first["test (3.13)"])
    assert carry_out(server) == ["build", "publish"]
    assert ended(server, pipeline)["outcome"] == "succeeded"
    assert ended(server, pipeline)["note"] == "Jobs: 5 succeeded."
    assert server.repo.kinds(pipeline) == ["started", "ended"]
    assert Run.objects.get(hash=pipeline).topic.rows(server.project).count() == 3
    assert audit.findings(server.project) == []


def test_a_job_whose_need_failed_is_skipped_and_the_answer_shows_the_failure(server):
    pipeline = ask(server, FILE)
    for name, assignment in claim_all(server).items():
        finish(server, assignment, "failed" if name == "test (3.11)" else "succeeded", log=f"Of {name}\n".encode())
    assert claim_all(server) == {}
    assert ended(server, pipeline)["outcome"] == "failed"
    assert ended(server, pipeline)["note"] == "Jobs: 1 failed, 2 succeeded, 2 skipped. See test (3.11)."
    assert "Of test (3.11)" in server.repo.reports(pipeline, "ended")[0].text
    assert statuses(server, pipeline)["publish"] == "skipped"
    assert set(jobs_of(pipeline)) == set(FIRST)


def test_one_stop_reaches_every_job(server):
    pipeline = ask(server, FILE)
    running = server.node.claim()
    server.node.call("start", running.lease_id)
    server.api("dev").call("stop", run=pipeline, note="Enough")
    assert server.node.claim() is None
    assert "Enough" in server.node.call("start", running.lease_id).json()["stop"]
    assert server.repo.kinds(pipeline) == ["started"]
    finish(server, running, "stopped")
    assert ended(server, pipeline)["outcome"] == "stopped"
    assert [run.outcome for run in jobs_of(pipeline).values()] == ["stopped"] * 3


def test_a_manual_pipeline_waits_for_one_start(server):
    pipeline = ask(server, FILE, manual=True)
    assert claim_all(server) == {}
    server.api("dev").call("run", run=pipeline)
    assert len(carry_out(server)) == 5


def test_only_the_failed_jobs_run_again_and_on_the_same_check_in(server):
    server.repo.pattern("ci", pipeline="ci.yml")
    checkin = server.repo.commit({"ci.yml": FILE})
    pipeline = server.repo.ask(pattern="ci")
    carry_out(server, lint="failed")
    server.repo.commit({"ci.yml": "jobs: {other: {steps: [x]}}"})
    second = server.api("dev").call("retry", run=jobs_of(pipeline)["lint"].hash)["id"]
    assert carry_out(server, publish="lost") == ["lint", "build", "publish"]
    third = server.api("dev").call("retry", run=second)["id"]
    assert carry_out(server) == ["publish"]
    assert ended(server, third)["note"] == "Jobs: 5 succeeded."
    assert server.run(third).started["checkin"] == checkin
    assert "has no failed job" in server.api("dev").error("retry", 400, run=third)
    server.browser("dev").post(f"/projects/demo/runs/{third}/again/")
    assert len(carry_out(server)) == 5


def test_a_result_is_not_reused_for_other_code_or_rights(server):
    pipeline = ask(server, FILE)
    carry_out(server, lint="failed")
    other = server.repo.commit({"ci.yml": FILE, "more": ""})
    assert "ran on check-in" in server.refusal(server.repo.ask(pattern="ci", checkout=other, retry=pipeline))
    server.repo.pattern("ci", pipeline="ci.yml", env={"MODE": "strict"})
    server.sync()
    server.api("dev").call("retry", run=pipeline)
    assert len(carry_out(server)) == 5


def test_an_old_pass_does_not_hide_a_later_failure(server):
    first = ask(server, FILE)
    carry_out(server, publish="failed")
    server.repo.ask(pattern="ci")
    carry_out(server, lint="failed")
    second = server.api("dev").call("retry", run=first)["id"]
    assert len(carry_out(server)) == 5
    assert "has no failed job" in server.refusal(server.repo.ask(pattern="ci", retry=second))


def test_a_pipeline_that_loses_its_list_of_jobs_stops_them(server):
    pipeline = ask(server, FILE)
    running = server.node.claim()
    server.node.call("start", running.lease_id)
    server.repo.shun(server.run(pipeline).started["jobs"])
    server.repo.fossil("rebuild", server.repo.path)
    finish(server, running)
    assert ended(server, pipeline)["outcome"] == "failed"
    assert claim_all(server) == {}


def test_the_jobs_of_a_ticket_s_pipeline_show_their_output_only_to_its_readers(server):
    server.repo.pattern("ci", pipeline="ci.yml")
    server.repo.commit({"ci.yml": FILE})
    server.repo.ticket(title="A fault", icomment=block("run", pattern="ci"))
    job = finish(server, claim_all(server)["lint"])
    assert "r" in server.run(job).output_needs


@pytest.mark.parametrize("finished", range(4))
def test_a_rebuild_repeats_no_job(server, finished):
    pipeline = ask(server, FILE)
    claimed = list(claim_all(server).values())
    for assignment in claimed[:finished]:
        finish(server, assignment)
    server.sync()
    before = mirror()
    server.lose_database()
    assert mirror() == before
    for assignment in claimed[finished:]:
        finish(server, assignment)
    assert carry_out(server) == ["build", "publish"]
    assert ended(server, pipeline)["outcome"] == "succeeded"
    assert Run.objects.exclude(job="").count() == 5


def test_a_crash_before_the_push_repeats_no_job(server, monkeypatch):
    pipeline = ask(server, FILE)
    *others, last = claim_all(server).values()
    for assignment in others:
        finish(server, assignment)
    add = outbox.add

    def add_and_look_again(project, artifact, **more):
        added = add(project, artifact, **more)
        if more.get("key", "").startswith("job/"):
            monkeypatch.undo()
            scheduler.advance(Run.objects.get(hash=pipeline))
            assert Outgoing.objects.filter(key__startswith="job/").count() == 1
        return added

    monkeypatch.setattr(outbox, "add", add_and_look_again)
    finish(server, last)
    assert carry_out(server) == ["build", "publish"]


def test_lists_show_the_pipeline_and_not_its_jobs(server):
    pipeline = ask(server, FILE)
    carry_out(server, lint="failed")
    assert [run["id"] for run in server.api("dev").call("status")["runs"]] == [pipeline]
    for page in ("/projects/demo/", "/projects/demo/runs/"):
        text = server.browser("dev").get(page).text
        assert pipeline in text
        assert jobs_of(pipeline)["lint"].hash not in text
    listed = server.api("dev").get("/api/v1/runs/", {"cause": pipeline}).json()["results"]
    assert {(run["job"], run["pipeline"]) for run in listed} == {(name, pipeline) for name in FIRST}


def test_a_check_in_starts_it_and_gets_one_tag(server):
    server.repo.pattern("ci", pipeline="ci.yml", on=["trunk"])
    server.sync()
    checkin = server.repo.commit({"ci.yml": FILE})
    carry_out(server, publish="failed")
    server.sync()
    tags = server.repo.fossil("tag", "list", checkin, "-R", server.repo.path).decode().split()
    assert [tag for tag in tags if tag.startswith("ci-")] == ["ci-failed"]
    server.api("dev").call("retry", run=Run.objects.get(job="").hash)
    assert carry_out(server) == ["publish"]
    server.sync()
    tags = server.repo.fossil("tag", "list", checkin, "-R", server.repo.path).decode().split()
    assert [tag for tag in tags if tag.startswith("ci-")] == ["ci-succeeded"]


def test_nobody_else_can_ask_for_a_job(server):
    pipeline = ask(server, FILE)
    forged = server.repo.post(block("run", pattern="ci", job="publish", cause=pipeline), "admin")
    assert "Only OCX may set" in server.refusal(forged)
    assert "publish" not in jobs_of(pipeline)


def test_a_job_s_name_stays_text_in_its_post(server):
    pipeline = ask(server, 'jobs: {a: {matrix: {x: ["[x](//e) <b> ```"]}, steps: [x]}}')
    (job,) = jobs_of(pipeline).values()
    assert job.job == "a ([x](//e) <b> ```)"
    html = server.repo.web("dev", f"/forumpost/{job.hash}")
    assert 'href="//e"' not in str(html)
