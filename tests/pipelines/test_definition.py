"""The file says what to do, and the pattern says what it may touch."""

import pytest

from releases.models import Release
from runs import checks
from runs.models import Run
from tests.support import block
from tests.support.pipelines import ask, claim_all, finish, jobs_of

PUBLISHING = """
jobs:
  test: {steps: [pytest]}
  publish: {needs: test, pattern: keys, steps: [upload]}
"""


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("limits: {seconds: 61}", '"limits.seconds" is looser'),
        ("limits: {network: [example.com]}", '"limits.network" is looser'),
        ("limits: {network: '*'}", '"limits.network" is looser'),
        ("image: elsewhere.example/data:1", "comes from elsewhere.example, which the job may not reach"),
        ("image: node:22", "comes from docker.io"),
        ("env: {MODE: loose}", "The variable MODE is set by the pattern"),
        ("env: {KEY: mine}", "The variable KEY is set by the pattern"),
        ("secrets: [OTHER]", 'unknown key "secrets"'),
        ("env: {URL: mine}", "The variable URL is set by the pattern"),
        ("apis: {}", 'unknown key "apis"'),
        ("pattern: keys", "does not lend its rights to ci"),
        ("pattern: missing", 'There is no pattern "missing". Check the name'),
        ("pattern: broken", "The page run/broken is broken: "),
    ],
)
def test_the_file_cannot_loosen_the_pattern(server, job, cause):
    server.repo.pattern("keys", command=["true"], secrets=["OTHER"])
    server.repo.pattern("broken", jobs_of=["ci"], secrts=["OTHER"])
    limits = {"seconds": 60, "network": ["example.org"]}
    text = f"jobs:\n  a:\n    steps: [x]\n    {job}\n"
    given = {"env": {"MODE": "strict"}, "secrets": ["KEY"], "apis": {"URL": {"url": "https://api.test"}}}
    note = server.refusal(ask(server, text, "admin", limits=limits, **given))
    assert note.startswith("ci.yml, line 4: ")
    assert cause in note


def test_a_job_may_tighten_its_limits(server):
    ask(server, "jobs: {a: {steps: [x], limits: {seconds: 5, network: []}}}", limits={"network": ["example.org"]})
    limits = claim_all(server)["a"].plan.limits
    assert (limits.seconds, limits.network) == (5, [])


def test_a_request_that_is_tighter_than_the_file_has_its_way(server):
    server.repo.pattern("ci", pipeline="ci.yml", limits={"network": ["a.example", "b.example"]})
    limits = "{seconds: 600, memory_mb: 100, network: [a.example, b.example]}"
    server.repo.commit({"ci.yml": f"jobs: {{a: {{steps: [x], limits: {limits}}}}}"})
    server.repo.ask(pattern="ci", limits={"seconds": 60, "memory_mb": 200, "network": ["b.example"]})
    limits = claim_all(server)["a"].plan.limits
    assert (limits.seconds, limits.memory_mb, limits.network) == (60, 100, ["b.example"])


@pytest.mark.parametrize("image", ["example.org/node:22", "localhost/built"])
def test_a_job_may_name_an_image_from_a_host_that_it_may_reach(server, image):
    pipeline = ask(server, f"jobs: {{a: {{steps: [x], image: '{image}'}}}}", limits={"network": ["example.org"]})
    assert jobs_of(pipeline)["a"].planned.image == image


def test_a_missing_file_is_named(server):
    server.repo.pattern("ci", pipeline="./.ocx/ci.yml")
    server.repo.commit({"a": ""})
    assert "has no file .ocx/ci.yml" in server.refusal(server.repo.ask(pattern="ci"))


def test_a_job_gets_the_rights_that_another_pattern_lends_and_only_those(server):
    server.repo.pattern("keys", jobs_of=["ci"], secrets=["TOKEN"], limits={"network": ["upload.example.org"]})
    ask(server, PUBLISHING, secrets=["OWN"], limits={"network": ["example.org"]})
    test = claim_all(server)["test"]
    assert test.plan.secrets == ["OWN"]
    finish(server, test)
    plan = claim_all(server)["publish"].plan
    assert (plan.pattern, plan.secrets, plan.limits.network) == ("keys", ["TOKEN"], ["upload.example.org"])
    assert "only lends its rights" in server.refusal(server.repo.ask(pattern="keys"))


def test_a_loan_that_is_withdrawn_meanwhile_is_not_given(server):
    server.repo.pattern("keys", jobs_of=["ci"], secrets=["TOKEN"])
    pipeline = ask(server, PUBLISHING)
    test = claim_all(server)["test"]
    server.repo.pattern("keys", jobs_of=["other"], secrets=["TOKEN"])
    finish(server, test)
    assert claim_all(server) == {}
    assert server.run(pipeline).outcome == "refused"


@pytest.mark.parametrize(("name", "fields"), [("keys", {"jobs_of": ["ci"], "ask": ["admins"]}), ("ci", {})])
def test_a_waiting_lent_job_follows_both_patterns(server, name, fields):
    server.repo.pattern("keys", jobs_of=["ci"], secrets=["TOKEN"])
    pipeline = ask(server, PUBLISHING)
    finish(server, claim_all(server)["test"])
    server.repo.pattern(name, **fields)
    assert claim_all(server) == {}
    assert server.run(pipeline).outcome == "refused"


def test_a_result_stands_only_for_the_lender_s_version_that_gave_it(server):
    server.repo.pattern("keys", jobs_of=["ci"])
    pipeline = ask(server, "jobs: {a: {pattern: keys, steps: [x]}}")
    finish(server, claim_all(server)["a"])
    assert checks.reusable(server.project, "ci", server.repo.tip()) == server.run(pipeline)
    server.repo.pattern("keys", jobs_of=["ci"], env={"MODE": "strict"})
    server.sync()
    assert checks.reusable(server.project, "ci", server.repo.tip()) is None


def test_a_job_that_is_left_out_does_not_count_as_the_builder(server):
    server.repo.pattern("keys", jobs_of=["ci"], tags=["v*"])
    server.repo.pattern("ci", pipeline="ci.yml")
    server.repo.app("site", build="ci", folder="dist")
    server.repo.commit({"ci.yml": PUBLISHING + "  announce: {needs: publish, steps: [x]}"})
    server.repo.stage("site")
    server.keep()
    assert claim_all(server)["test"].plan.archive == "dist"


def test_a_confined_pattern_s_job_is_left_out_elsewhere(server):
    server.repo.pattern("keys", jobs_of=["ci"], secrets=["TOKEN"], tags=["v*"])
    pipeline = ask(server, PUBLISHING, branch="work")
    finish(server, claim_all(server)["test"])
    assert claim_all(server) == {}
    assert server.run(pipeline).ended["note"] == "Jobs: 1 succeeded, 1 skipped."
    server.repo.tag(server.repo.tip("work"), "v1")
    server.repo.ask(pattern="ci", checkout="v1")
    finish(server, claim_all(server)["test"])
    assert claim_all(server)["publish"].tag == "v1"


def test_a_pipeline_with_nothing_to_run_does_not_pass(server):
    server.repo.pattern("keys", jobs_of=["ci"], tags=["v*"])
    assert "No job would run" in server.refusal(ask(server, "jobs: {a: {pattern: keys, steps: [x]}}"))


def test_a_lent_job_needs_an_asker_whom_the_lender_allows(server):
    server.repo.pattern("keys", jobs_of=["ci"], secrets=["TOKEN"], ask=["admins"])
    pipeline = ask(server, PUBLISHING)
    finish(server, claim_all(server)["test"])
    assert claim_all(server) == {}
    assert "dev may not ask for keys" in jobs_of(pipeline)["publish"].ended["note"]
    server.api("admin").call("retry", run=pipeline)
    assert list(claim_all(server)) == ["publish"]


def test_a_manual_lender_s_job_waits_under_needs_you(server):
    server.repo.pattern("keys", jobs_of=["ci"], manual=True)
    pipeline = ask(server, PUBLISHING)
    finish(server, claim_all(server)["test"])
    assert claim_all(server) == {}
    held = jobs_of(pipeline)["publish"].hash
    assert f"start-{held[:10]}" in server.browser("dev").get("/projects/demo/").text
    server.api("dev").call("run", run=held)
    assert list(claim_all(server)) == ["publish"]


def test_as_an_app_s_check_it_publishes_nothing(server):
    server.repo.pattern("keys", jobs_of=["ci"], secrets=["TOKEN"], branches=["trunk"])
    server.repo.pattern("ci", pipeline="ci.yml")
    server.repo.app("site", checks=["ci"])
    server.repo.commit({"ci.yml": PUBLISHING, "index.html": ""})
    server.answer(server.repo.stage("site"))
    finish(server, claim_all(server)["test"], "failed")
    (check,) = Release.objects.get().checks
    assert server.run(check).outcome == "failed"
    again = server.api("dev").call("retry", run=check)["id"]
    finish(server, claim_all(server)["test"])
    assert claim_all(server) == {}
    assert server.run(again).outcome == "succeeded"


def test_as_an_app_s_check_it_runs_a_confined_pattern_s_tests(server):
    server.repo.pattern("keys", jobs_of=["ci"], secrets=["TOKEN"], branches=["trunk"])
    server.repo.pattern("ci", pipeline="ci.yml")
    server.repo.app("site", checks=["ci"])
    text = PUBLISHING + "  live: {pattern: keys, steps: [x], reports: r.xml}"
    server.repo.commit({"ci.yml": text, "index.html": ""})
    server.answer(server.repo.stage("site"))
    claimed = claim_all(server)
    finish(server, claimed["test"])
    finish(server, claimed["live"], "failed")
    assert claim_all(server) == {}
    assert server.run(Release.objects.get().checks[0]).outcome == "failed"


def test_a_check_does_not_pass_by_skipping_a_job_that_failed(server):
    server.repo.pattern("keys", jobs_of=["ci"], secrets=["TOKEN"], branches=["trunk"])
    server.repo.pattern("ci", pipeline="ci.yml")
    server.repo.app("site", checks=["ci"])
    server.repo.commit({"ci.yml": PUBLISHING, "index.html": ""})
    server.repo.ask(pattern="ci")
    finish(server, claim_all(server)["test"])
    failed = finish(server, claim_all(server)["publish"], "failed")
    server.answer(server.repo.stage("site"))
    finish(server, claim_all(server)["test"])
    assert claim_all(server) == {}
    (check,) = Release.objects.get().checks
    assert server.run(check).outcome == "refused"
    assert f"failed on this check-in in run {failed[:10]}" in jobs_of(check)["publish"].ended["note"]


@pytest.mark.parametrize("rights", ["ci", "keys"])
def test_an_attempt_is_judged_by_the_original_file_and_its_scripts(server, rights):
    server.repo.pattern("keys", jobs_of=["ci"])
    server.repo.pattern("ci", pipeline="ci.yml")
    server.repo.pattern("agent", command=["true"], user="agent-a", labels=["agents"])
    text = f"jobs: {{real: {{pattern: {rights}, steps: ['make && ./verify.sh']}}}}"
    server.repo.commit({"ci.yml": text, "verify.sh": "false"})
    server.repo.wiki("task/mend", "Mend it.\n\n" + block("task", check="ci"))
    server.repo.post(block("compare", task="mend", patterns=["agent"]))
    finish(server, claim_all(server)["real"], "failed")
    usual, server.node = server.node, server.add_node("agents", labels=["agents"])
    attempt = server.begin()
    server.node.push(attempt, {"ci.yml": b"jobs: {fake: {steps: ['true']}}", "verify.sh": b"true"})
    server.node.finish(attempt)
    server.node = usual
    (check,) = claim_all(server).values()
    assert check.plan.job.name == "real"
    assert check.checkin == Run.objects.get(hash=attempt.run).ended["result"]
    assert check.plan.protect.covers("verify.sh")
    assert check.plan.protect.covers("ci.yml")


def test_only_the_job_that_names_a_pattern_gets_its_apis(server):
    server.repo.pattern("keys", jobs_of=["ci"], apis={"URL": {"url": "https://api.test", "secret": "A", "header": "B"}})
    ask(server, PUBLISHING)
    test = claim_all(server)["test"]
    assert test.plan.apis == {}
    finish(server, test)
    assert claim_all(server)["publish"].plan.all_secrets == ["A"]
