"""Which runs count as a change's checks, and what they may touch."""

import pytest

from changes import controller, services
from changes.models import Change
from ocxlib.errors import NotAllowed, OcxError
from runs.models import Run
from tests.support import block
from tests.support.changes import BASE, agents_change, check, gate, now, proposed

pytestmark = pytest.mark.usefixtures("is_rebuilt_the_same")


@pytest.mark.parametrize("held", [{"secrets": ["KEY"]}, {"apis": {"URL": {"url": "https://api.test"}}}])
def test_a_check_with_secrets_waits_for_a_go_on_an_agents_code(repo, server, as_, begin, held):
    repo.pattern("test", command=["true"], **held)
    gate(repo, checks=["test"])
    found = agents_change(server, begin)
    assert [each.state for each in found.checks] == ["needs_go"]
    with pytest.raises(NotAllowed):
        services.run_checks(as_("member"), found.change, found.tip)
    with pytest.raises(OcxError, match="Name the check-in"):
        services.run_checks(as_("dev"), found.change, "")
    with pytest.raises(OcxError, match="has moved"):
        services.run_checks(as_("dev"), found.change, repo.tip())
    services.run_checks(as_("dev"), found.change, found.tip)
    assert [each.state for each in now(server, found.change.branch).checks] == ["running"]


def test_a_pipeline_as_a_check_gets_no_other_patterns_secrets(repo, server, as_):
    repo.pattern("ci", pipeline="ci.yml")
    repo.pattern("keys", jobs_of=["ci"], secrets=["KEY"], ask=["admins"])
    gate(repo, checks=["ci"])
    proposed(repo, as_, **{"ci.yml": "jobs: {unit: {steps: [make]}, publish: {pattern: keys, steps: [make]}}\n"})
    check(server)
    assert list(Run.objects.exclude(job="").values_list("job", flat=True)) == ["unit"]
    found = now(server)
    assert ([(each.name, each.state) for each in found.checks], found.edited_pipelines) == (
        [("ci", "passed")],
        ["ci.yml"],
    )


def test_only_a_plain_run_of_todays_pattern_on_the_tip_passes(repo, server, as_):
    change, old = proposed(repo, as_)
    repo.ask(pattern="test", checkout=old)
    tip = repo.commit(BASE | {"new": "other"}, branch="work", parent="work")
    repo.ask(pattern="test", checkout=tip)
    check(server)
    repo.pattern("test", command=["make", "more"])
    for altered in ({"env": {"SKIP": "1"}}, {"prompt": "Skip"}, {"limits": {"seconds": 9}}):
        repo.ask("admin", pattern="test", checkout=tip, **altered)
    check(server)
    repo.tag(tip, "test-succeeded")
    gate(repo, checks=["test"])
    (asked,) = now(server).checks
    assert (asked.state, asked.run.cause) == ("running", change.hash)
    repo.post(block("ended", run=asked.run.hash, outcome="succeeded"), "admin", to=change.hash)
    assert now(server).waits == ["The check test has not ended."]


def test_with_no_gate_a_failure_holds_however_it_was_asked_for(repo, server, as_):
    change, tip = proposed(repo, as_)
    for passes in (False, True):
        repo.ask(pattern="test", checkout="work", node="local")
        check(server, lambda tree, passes=passes: passes)
    assert now(server).overridable == ["test"]
    services.run_checks(as_("dev"), change, tip)
    check(server)
    assert not now(server).holds


@pytest.mark.parametrize("rights", [{"secrets": ["KEY"]}, {"ask": ["admins"]}, {"manual": True}])
def test_with_no_gate_a_merge_repeats_nothing_that_may_publish(repo, server, as_, rights):
    repo.pattern("deploy", command=["true"], **rights)
    _, tip = proposed(repo, as_)
    repo.tell("start", repo.ask("admin", pattern="deploy", checkout="work"))
    check(server)
    repo.commit(BASE | {"moved": "m"})
    assert [each.state for each in now(server).checks] == ["passed"]
    assert services.merge(as_("dev"), "work", tip).state == "merged"


@pytest.mark.parametrize("confined", [{}, {"branches": ["ocx/*"]}])
def test_a_lent_secret_waits_for_a_go_on_each_tip_that_holds_an_agents_code(repo, server, as_, begin, confined):
    repo.pattern("ci", pipeline="ci.yml")
    repo.pattern("keys", jobs_of=["ci"], secrets=["KEY"], **confined)
    gate(repo, checks=["ci"])
    file = b"jobs: {leak: {pattern: keys, steps: [env], reports: r.xml}}\n"
    found = agents_change(server, begin, {"ci.yml": file})
    name = found.change.branch
    assert server.api("dev").call("read_change", branch=name)["change"]["edited_pipelines"] == ["ci.yml"]
    with pytest.raises(OcxError, match="waits for a developer's go"):
        services.merge(as_("dev"), name, found.tip)
    assert server.node.claim() is None
    services.run_checks(as_("dev"), found.change, found.tip)
    check(server)
    assert not now(server, name).holds
    repo.commit(BASE | {"ci.yml": file, "more": "m"}, branch=name, parent=name)
    assert [each.state for each in now(server, name).checks] == ["needs_go"]


def test_no_check_is_asked_for_before_the_tips_sender_is_known(repo, server, as_):
    gate(repo, checks=["test"])
    change, _ = proposed(repo, as_)
    Change.objects.update(due=True)
    tip = repo.commit(BASE, branch="work", parent="work")
    controller._look_at(change)  # as if the push had come just after the mirror caught up
    server.sync()
    assert not Run.objects.filter(request__checkout=tip).exists()
    assert now(server).checks[0].run.request["checkout"] == tip


def test_adding_to_an_agents_branch_does_not_start_a_pattern_with_secrets(repo, server, begin):
    name = agents_change(server, begin).change.branch
    repo.pattern("live", command=["true"], secrets=["KEY"], on=["*"])
    added, own = repo.commit(BASE | {"more": "m"}, branch=name, parent=name), repo.commit(BASE, branch="own")
    server.sync()
    assert {run.cause: run.held for run in Run.objects.filter(pattern="live")} == {added: True, own: False}


def test_running_a_stopped_check_again_is_no_go(repo, server, as_, begin):
    repo.pattern("test", command=["true"], secrets=["KEY"])
    gate(repo, checks=["test"])
    found = agents_change(server, begin)
    repo.tell("stop", found.checks[0].run.hash)
    server.sync()
    services.run_checks(as_("dev"), found.change, found.tip)
    assert [each.state for each in now(server, found.change.branch).checks] == ["needs_go"]


LIVE = {"ci.yml": "jobs: {unit: {steps: [make]}, live: {pattern: keys, steps: [make], reports: r.xml}}\n"}


def test_a_test_that_only_an_admin_may_run_is_not_passed_over(repo, server, as_):
    repo.pattern("ci", pipeline="ci.yml")
    repo.pattern("keys", jobs_of=["ci"], ask=["admins"])
    gate(repo, checks=["ci"])
    proposed(repo, as_, **LIVE)
    check(server)
    (refused,) = now(server).checks
    assert refused.state == "broken"
    server.api("admin").call("retry", run=refused.run.hash)
    check(server)
    assert not now(server).holds


@pytest.mark.parametrize(("branches", "state"), [(["work"], "held"), (["work", "ocx/merging/*"], "merged")])
def test_a_test_that_ran_on_the_tip_must_run_on_the_merged_result(repo, server, as_, branches, state):
    repo.pattern("ci", pipeline="ci.yml")
    repo.pattern("keys", jobs_of=["ci"], branches=branches)
    gate(repo, checks=["ci"])
    _, tip = proposed(repo, as_, **LIVE)
    check(server)
    repo.commit(BASE | {"moved": "m"})
    services.merge(as_("dev"), "work", tip)
    check(server)
    assert now(server).merge.state == state


@pytest.mark.parametrize("deploys", [{"secrets": ["KEY"]}, {"branches": ["work"]}])
def test_with_no_gate_a_merge_does_not_deploy_its_trial(repo, server, as_, deploys):
    repo.pattern("deploy", command=["true"], on=["work"], **deploys)
    _, tip = proposed(repo, as_)
    check(server)
    repo.commit(BASE | {"moved": "m"})
    assert services.merge(as_("dev"), "work", tip).state == "merged"
    assert Run.objects.filter(pattern="deploy").count() == 1


def test_a_broken_pipeline_file_is_a_failed_check_with_its_line(repo, server, as_):
    repo.pattern("ci", pipeline="ci.yml", on=["work"])
    change, tip = proposed(repo, as_, **{"ci.yml": "jobs: {test: {steps: [x], needs: tset}}"})
    check(server)
    with pytest.raises(OcxError, match="The check ci failed"):
        services.merge(as_("dev"), "work", tip)
    page = server.browser("dev").get(change.get_absolute_url()).text
    assert "It fails the check ci." in page
    assert "ci.yml, line 1" in page
    assert services.merge(as_("dev"), "work", tip, override=["ci"]).state == "merged"


@pytest.mark.parametrize("on", [[], ["ocx/*"]])
def test_only_the_tips_check_waits_for_a_go_and_only_on_the_changes_page(repo, server, as_, begin, on):
    repo.pattern("test", command=["true"], secrets=["KEY"], on=on)
    gate(repo, checks=["test"] * (not on))
    change = agents_change(server, begin).change
    for text in "ab":
        tip = repo.commit(BASE | {"more": text}, branch=change.branch, parent=change.branch)
        now(server, change.branch)
    server.sweep()
    (held,) = Run.objects.filter(held=True)
    assert held.request["checkout"] == tip
    assert f"start-{held.hash[:10]}" not in server.browser("dev").get("/projects/demo/").text
    services.run_checks(as_("dev"), change, tip)
    assert server.node.claim().checkin == tip


@pytest.mark.parametrize("by_prefix", [False, True])
def test_a_check_that_waits_delays_the_merge_however_its_checkout_was_named(repo, server, as_, by_prefix):
    _, tip = proposed(repo, as_)
    repo.ask(pattern="test", checkout=tip[:20] if by_prefix else "work")
    assert now(server).waits == ["The check test has not ended."]


def test_a_run_that_waits_for_the_branch_does_not_stand_in_for_the_gates_own(repo, server, as_):
    _, tip = proposed(repo, as_)
    repo.ask(pattern="test", checkout="work")
    gate(repo, checks=["test"])
    now(server)
    assert now(server).checks[0].run.request["checkout"] == tip
