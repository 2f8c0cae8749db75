"""Comparisons over several tasks, and what they add up to."""

import pytest

from comparisons import scores
from comparisons.models import Comparison
from nodes import registry
from tests.support import as_read, block

TASKS = [f"t{number}" for number in range(5)]


@pytest.fixture
def dev(repo, server):
    repo.commit({"a": "wrong\n"})
    repo.pattern("test", command=["true"])
    for name in ("good", "bad"):
        repo.pattern(name, command=["true"], user=f"agent-{name}")
    for name in (*TASKS, "a, b"):
        repo.wiki(f"task/{name}", "Mend a.\n\n" + block("task", check="test"))
    registry.configure("local", user="admin", slots=9)
    return server.api("dev")


def play(server, passes):
    """Each attempt costs 0.5. A check passes only on the change of an attempt for which `passes` is true."""
    server.sync()
    good = set()
    while told := server.node.claim():
        server.node.call("start", told.lease_id)
        if told.plan.pattern == "test":
            server.node.finish(told.lease_id, "succeeded" if told.checkin in good else "failed")
        else:
            made = server.node.push(told.lease_id, {"a": told.lease_id.run.encode()})["checkin"]
            good |= {made} if passes(told.plan.pattern) else set()
            server.node.finish(told.lease_id, seconds=1.0, usage={"cost": 0.5, "input_tokens": 10})


@pytest.mark.parametrize(
    ("passed", "tries", "expected"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (29, 29, (0.8830, 1))]
)
def test_the_interval_is_wilsons(passed, tries, expected):
    """The first two are from Newcombe's comparison of seven methods, 1998."""
    assert scores.interval(passed / tries, tries) == pytest.approx(expected, abs=1e-4)


def test_a_set_says_who_is_ahead_also_after_a_rebuild(server, dev):
    browser = server.browser("dev")
    url = browser.post("/projects/demo/compare/", {"tasks": TASKS, "patterns": ["good", "bad"]}).url
    assert 'data-stream="/live/"' in browser.get(url).text
    play(server, "good".__eq__)
    server.lose_database()
    page = as_read(server.browser("dev").get(url).text)
    assert "good passed 5 of 5, and is clearly ahead of bad." in page
    assert "good 100% 57\u2013100% 5 on 5 tasks" in page
    assert "0.5000 10 tokens" in page


def test_repeating_a_task_does_not_narrow_the_interval_across_tasks(server, dev):
    asked = dev.call("compare", task="t0, t1", patterns="good,bad", repeat=2)
    assert asked["task"] == "t0"
    assert dev.call("read_comparison", comparison=asked["id"])["unfinished"] == 2
    outcomes = iter([True, True, True, False])
    play(server, lambda pattern: pattern == "good" and next(outcomes))
    found = dev.call("read_comparison", comparison=asked["id"])
    good, bad = found["scores"]
    assert (good["low"], good["high"]) == tuple(round(each, 3) for each in scores.interval(0.75, 2))
    assert good["cost_per_pass"] == 0.666667
    assert bad.get("cost_per_pass") is None
    assert found["summary"] == "good passed 3 of 4. That is too few to tell it from bad: their intervals overlap."


def test_rates_on_different_tasks_are_not_compared(server, dev):
    dev.call("compare", task="t0", patterns="good")
    dev.call("compare", task="a, b", patterns="bad")
    play(server, "good".__eq__)
    assert "judged on different tasks" in server.browser("dev").get("/projects/demo/tasks/").text


def test_a_set_is_made_whole_or_not_at_all_and_only_once(server, dev):
    assert 'no task "absent"' in dev.send("compare", task="t0,absent", patterns="good").json()["detail"]
    assert not Comparison.objects.exists()
    answers = [dev.send("compare", {"Idempotency-Key": "k"}, task="t0,t1", patterns="good").json() for _ in range(2)]
    assert answers[0]["id"] == answers[1]["id"]
    assert Comparison.objects.count() == 2


def test_tokens_with_gaps_are_not_called_measured(server, dev):
    found = dev.call("compare", task="t0", patterns="good")
    server.carry_out(outcome="failed")
    server.carry_out(usage={"measured": True, "input_tokens": 10, "output_tokens": 1, "unmeasured": 2})
    assert "11 partly measured" in as_read(server.browser("dev").get(found["url"]).text)


def test_a_comparison_or_its_whole_set_is_stopped(server, dev):
    asked = dev.call("compare", task="t0, t1, T1, t2", patterns="good,bad")
    browser, running = server.browser("dev"), server.begin()
    assert 'id="stop"' in browser.get(asked["url"]).text
    assert 'id="stop"' not in server.browser("member").get(asked["url"]).text
    assert dev.call("stop_comparison", comparison=asked["id"])["runs"][2:] == [running.run]
    assert server.run(running.run).stop
    server.node.finish(running, "stopped")
    assert dev.call("read_comparison", comparison=asked["id"])["unfinished"] == 2
    assert "have ended" in dev.error("stop_comparison", 400, comparison=asked["id"])
    page = browser.post(f"/projects/demo/comparison-sets/{Comparison.objects.last().set}/stop/", follow=True)
    server.sync()
    assert server.node.claim() is None
    assert dev.call("read_comparison", comparison=asked["id"])["unfinished"] == 0
    assert 'id="stop"' not in browser.get(page.redirect_chain[0][0]).text


def test_a_stop_reaches_what_an_attempt_asked_for_and_asks_for_no_check(repo, server, dev):
    repo.pattern("helper", command=["true"], ask=["agent-good"])
    asked = dev.call("compare", task="t0", patterns="good")
    server.carry_out(outcome="failed")
    attempt = server.begin()
    server.node.push(attempt, {"a": b"half"})
    assert server.node.tool(attempt, "create", pattern="helper")[0] == 200
    helper = server.begin()
    assert dev.call("stop_comparison", comparison=asked["id"])["runs"] == [helper.run, attempt.run]
    server.node.finish(helper, "stopped")
    server.node.finish(attempt, "stopped")
    server.sync()
    assert server.node.claim() is None
    found = dev.call("read_comparison", comparison=asked["id"])
    assert (found["unfinished"], found["comparison"]["attempts"][0]["check"]) == (0, "unjudged")


def test_a_check_may_read_the_attempt_that_it_judges_while_another_runs(repo, server, dev):
    repo.pattern("test", command=["true"], user="agent-judge")
    dev.call("compare", task="t0", patterns="good,bad")
    server.carry_out(outcome="failed")
    attempt, other = server.begin(), server.begin()
    server.node.push(attempt, {"a": b"right"})
    server.node.finish(attempt)
    check = server.begin()
    assert [server.node.tool(check, "log", run=each.run)[0] for each in (attempt, other)] == [200, 404]
    assert server.node.tool(other, "log", run=check.run)[0] == 404


def test_an_attempt_cannot_copy_from_an_earlier_comparison_of_its_task(server, dev):
    earlier = dev.call("compare", task="t0", patterns="good")
    play(server, bool)
    run = earlier["attempts"][0]["run"]
    peeks = [
        ("read_file", {"path": "a", "checkout": server.run(run).ended["result"]}),
        ("read_thread", {"thread": earlier["thread"]}),
        ("log", {"run": run}),
    ]
    for task, may_read in (("t1", True), ("t0", False)):
        dev.call("compare", task=task, patterns="bad")
        server.carry_out(outcome="failed")
        attempt = server.begin()
        assert {server.node.tool(attempt, name, **given)[0] == 200 for name, given in peeks} == {may_read}
        assert server.node.tool(attempt, "read_file", path="a")[1]["text"] == "wrong\n"
        server.node.finish(attempt)


@pytest.mark.parametrize("on_one_thread", [False, True])
def test_an_attempt_cannot_copy_from_one_that_was_run_again(repo, server, dev, on_one_thread):
    repo.pattern("test", command=["true"], user="agent-judge")
    earlier = dev.call("compare", task="t0", patterns="good")
    server.carry_out(outcome="failed")
    server.carry_out(outcome="failed")
    server.browser("dev").post(f"/projects/demo/runs/{earlier['attempts'][0]['run']}/again/")
    again = server.begin()
    made = server.node.push(again, {"a": b"right"})["checkin"]
    server.node.finish(again)
    repo.post(block("compare", task="t0", patterns=["bad"]), to=earlier["thread"] if on_one_thread else None)
    server.carry_out(outcome="failed")
    attempt = server.begin()
    assert server.run(attempt.run).is_attempt
    assert server.node.tool(attempt, "log", run=again.run)[0] == 404
    assert server.node.tool(attempt, "read_file", path="a", checkout=made)[0] != 200
    own = server.node.push(attempt, {"a": b"mine"})["checkin"]
    assert server.node.tool(attempt, "read_file", path="a", checkout=own)[1]["text"] == "mine"
    server.node.finish(attempt)
    assert server.node.tool(server.begin(), "log", run=attempt.run)[0] == 200


def test_a_helper_with_no_checkout_may_read_what_its_attempt_began_with(repo, server, dev):
    repo.pattern("helper", command=["true"], user="agent-helper", checkout=False, ask=["agent-good"])
    thread = repo.ask(pattern="bad")
    earlier = server.begin()
    made = server.node.push(earlier, {"a": b"merged"})["checkin"]
    server.node.finish(earlier)
    repo.commit({"a": "merged"}, merged=[made])
    repo.post(block("compare", task="t0", patterns=["good"]), to=thread)
    server.carry_out(outcome="failed")
    assert server.node.tool(server.begin(), "create", pattern="helper")[0] == 200
    assert server.node.tool(server.begin(), "read_file", path="a", checkout="trunk")[1]["text"] == "merged"
