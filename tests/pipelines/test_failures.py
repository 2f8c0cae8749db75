import pytest

from tests.support import as_read
from tests.support.pipelines import claim_all, finish

FILE = "jobs: {test: {steps: [pytest], reports: [report.xml]}}"


def run_with(server, failed, branch="trunk", checkin=None):
    checkin = checkin or server.repo.commit({"ci.yml": FILE, "result": repr(failed)}, branch=branch)
    server.repo.ask(pattern="ci", checkout=checkin)
    return checkin, finish(server, claim_all(server)["test"], "failed" if failed else "succeeded", failed=failed)


def standings(server, job):
    (record,) = server.api("dev").call("read_pipeline", run=job)["jobs"]
    return [(each["test"], each["standing"]) for each in record["failures"]]


@pytest.fixture(autouse=True)
def _pattern(server):
    server.repo.pattern("ci", pipeline="ci.yml")


def test_failures_stand_against_the_main_branch_and_new_ones_come_first(server):
    for failed in (["wobbly", "mended"], [], ["wobbly"], ["broken"], ["broken"]):
        run_with(server, failed)
    run_with(server, ["fresh"], branch="other")
    _, job = run_with(server, ["broken", "wobbly", "mended", "fresh"], branch="work")
    expected = [("mended", "new"), ("fresh", "new"), ("wobbly", "flaky"), ("broken", "also failing")]
    assert standings(server, job) == expected
    for page in (job, server.run(job).cause):
        html = server.browser("dev").get(f"/projects/demo/runs/{page}/").text
        assert "4 failed, 5 passed" in as_read(html).replace(" ,", ",")
        assert "wobbly &lt;b&gt;broke&lt;/b&gt;" in html


def test_a_test_that_passes_when_run_again_is_flaky(server):
    checkin, job = run_with(server, ["once"], branch="work")
    assert standings(server, job) == [("once", "unknown")]
    run_with(server, [], checkin=checkin)
    assert standings(server, job) == [("once", "flaky")]
