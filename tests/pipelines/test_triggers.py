"""What starts, stops or relies on a pipeline treats it as a whole, and never takes one of its jobs for it."""

from ocxlib.fossil import checkins
from runs import checks
from runs.models import Run
from tests.support.pipelines import claim_all, finish, jobs_of

FILE = "jobs: {lint: {steps: [a]}, test: {steps: [b]}}"


def test_only_the_whole_pipeline_counts_as_a_check(repo, server):
    repo.pattern("ci", pipeline="ci.yml", on=["*"])
    tip = repo.commit({"ci.yml": FILE})
    jobs = claim_all(server)
    pipeline = Run.objects.get(job="")
    finish(server, jobs["test"])
    assert checks.same_runs(server.project, "ci", tip) == [pipeline]
    finish(server, jobs["lint"], "failed")
    server.sync()
    assert checks.reusable(server.project, "ci", tip) is None
    server.browser("dev").post(f"{pipeline.get_absolute_url()}retry/")
    finish(server, claim_all(server)["lint"])
    server.sync()
    assert checks.reusable(server.project, "ci", tip).request["retry"] == pipeline.hash
    assert {"sym-ci-succeeded", "sym-ci-failed"} & checkins.tags(repo.repository, tip).keys() == {"sym-ci-succeeded"}


def test_a_newer_check_in_stops_the_pipeline_with_one_stop(repo, server):
    repo.pattern("ci", pipeline="ci.yml", on=["*"])
    old = repo.commit({"ci.yml": FILE}, branch="fix")
    jobs = claim_all(server)
    repo.commit({"ci.yml": FILE, "a": "1"}, branch="fix", parent="fix")
    server.sync()
    pipeline = Run.objects.get(cause=old)
    assert [each.fields["run"] for each in repo.said() if each.fields.get("kind") == "stop"] == [pipeline.hash]
    assert [run.stop for run in jobs_of(pipeline.hash).values()] == [pipeline.stop] * 2
    for each in jobs.values():
        finish(server, each, "stopped")
    assert server.run(pipeline.hash).is_superseded
    count = Run.objects.count()
    server.lose_database()
    assert Run.objects.count() == count


def test_a_pipeline_is_spared_while_a_job_has_a_secret(repo, server):
    repo.pattern("publish", jobs_of=["ci"], secrets=["KEY"])
    repo.pattern("ci", pipeline="ci.yml", on=["*"])
    text = "jobs: {upload: {steps: [a], pattern: publish}}"
    repo.commit({"ci.yml": text}, branch="fix")
    assert list(claim_all(server)) == ["upload"]
    repo.commit({"ci.yml": text, "a": "1"}, branch="fix", parent="fix")
    server.sync()
    assert [run.stop for run in Run.objects.filter(job="")] == ["", ""]
