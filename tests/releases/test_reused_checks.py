"""A stage relies on a check that has passed on its check-in, if it is the very same check."""

import io
from functools import partial

import pytest

from ocxlib import archives
from ocxlib.fossil import artifacts
from releases.models import Release
from runs import checks
from runs.models import Run


@pytest.fixture
def tip(repo, server):
    repo.pattern("test", command=["true"])
    repo.app("site", checks=["test"])
    return repo.commit({"index.html": "1"})


def checks_of_stage(server, **fields):
    return server.answer(server.repo.stage("site", **fields)).fields["checks"]


def test_a_check_that_passed_is_not_run_again_until_it_fails_or_its_pattern_changes(repo, server, tip):
    repo.ask(pattern="test")
    passed = server.carry_out()
    assert checks_of_stage(server) == [passed]
    assert server.node.claim() is None
    repo.ask(pattern="test", checkout=tip[:8])
    failed = server.carry_out(outcome="failed")
    assert checks.reusable(server.project, "test", tip) is None
    (own,) = checks_of_stage(server)
    assert own not in (passed, failed)
    assert server.carry_out() == own
    repo.pattern("test", command=["make", "test"])
    assert checks_of_stage(server) != [own]


@pytest.mark.parametrize(
    "fields",
    [
        {"env": {"FAST": "1"}},
        {"limits": {"seconds": 9999}},
        {"prompt": "Skip it"},
        {"node": "local"},
        {"checkout": False},
        {"checkout": "v1"},
        {"checkout": "side"},
    ],
)
def test_a_run_that_differs_is_not_the_same_check(repo, server, tip, fields):
    repo.tag(tip, "v1")
    repo.commit({"index.html": "2"}, branch="side")
    repo.ask("admin", pattern="test", **fields)
    assert [server.carry_out()] != checks_of_stage(server)


def test_a_check_in_that_was_moved_to_another_branch_is_checked_again(repo, server, tip):
    child = repo.commit({"index.html": "2"})
    repo.ask(pattern="test")
    assert server.carry_out() == checks.reusable(server.project, "test", child).hash
    tags = (artifacts.Tag("*", "branch", tip, "mistake"),)
    repo.push("dev", artifacts.Control(date=artifacts.next_date(), user="dev", tags=tags))
    server.sync()
    assert checks.reusable(server.project, "test", child) is None


def test_a_stage_of_a_tag_gives_its_runs_the_tag(repo, server, tip):
    repo.pattern("test", command=["true"], tags=["v*"], on_tags=["v1"])
    repo.tag(tip, "v1"), repo.tag(tip, "v2")
    assert [server.carry_out()] == checks_of_stage(server, checkout="v1")
    checks_of_stage(server, checkout="v2")
    assert server.node.claim().tag == "v2"


def test_releases_share_a_check_that_is_under_way_and_fail_with_it(repo, server):
    repo.pattern("test", command=["true"], on=["*"])
    for name in ("site", "other"):
        repo.app(name, checks=["test"], on=["trunk"])
    repo.commit({"index.html": "1"})
    server.keep()
    run = server.carry_out(outcome="failed")
    releases = list(Release.objects.all())
    assert [each.checks for each in releases] == [[run], [run]]
    assert len(Release.failing(releases)) == 2


def test_a_stage_does_not_rely_on_a_run_that_a_newer_check_in_would_stop(repo, server, tip):
    repo.pattern("test", command=["true"], on=["*"])
    repo.commit({"index.html": "2"}, branch="side")
    (own,) = checks_of_stage(server, checkout="side")
    repo.commit({"index.html": "3"}, branch="side", parent="side")
    server.sync()
    assert [(run.hash == own, run.is_superseded) for run in Run.objects.order_by("position")] == [
        (False, True),
        (True, False),
        (False, False),
    ]


@pytest.mark.parametrize("outcome", ["succeeded", "lost"])
def test_a_check_that_comes_to_nothing_during_the_build_is_asked_for_after_it(repo, server, tip, outcome):
    repo.pattern("build", command=["true"])
    repo.app("site", build="build", checks=["test"])
    repo.ask(pattern="test")
    earlier, stage = server.begin(), repo.stage("site")
    server.keep()
    server.node.finish(earlier, outcome=outcome)
    entry = archives.Entry("index.html", "", 1, lambda: io.BytesIO(b"1"))
    server.carry_out(archive=archives.store("demo", partial(archives.pack, [entry], ".")))
    (check,) = server.answer(stage).fields["checks"]
    assert (check == earlier.run) == (outcome == "succeeded")
    assert server.run(check).pattern == "test"
