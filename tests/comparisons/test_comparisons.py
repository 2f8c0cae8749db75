"""Comparisons, with the test in the node's place."""

import csv
import json
import re

import pytest

from changes import checks as gate_checks
from comparisons.models import Comparison, Task
from nodes import registry
from ocxlib.protocol.messages import Protect
from ocxlib.sandbox.workspace import Workspace
from runs.checks import reusable
from tests.support import as_read, block
from tests.support.server import mirror


@pytest.fixture
def dev(repo, server):
    repo.commit({"a": "wrong\n", "tests/check": "strict\n"})
    repo.pattern("test", command=["true"], ask=["admins"])
    repo.pattern("one", command=["true"], user="agent-one", limits={"branch": "shared"})
    repo.pattern("=two", command=["true"], user="agent-two")
    repo.wiki("Task/Mend", "Mend a.\r\n\r\n" + block("task", check="test", protected=["tests"]))
    registry.configure("local", user="admin", slots=9)
    return server.api("dev")


def test_a_baseline_is_no_verdict_on_its_check_in(repo, server, dev):
    """It is told another branch, and so may skip what failed."""
    repo.ask("admin", pattern="test")
    server.carry_out(outcome="failed")
    asked = dev.call("compare", task="mend", patterns="one")
    server.sync()
    server.carry_out()
    server.sync()
    baseline = server.run(dev.call("read_comparison", comparison=asked["id"])["comparison"]["baseline"]["run"])
    assert (baseline.outcome, baseline.is_verdict) == ("succeeded", False)
    assert [each.state for each in gate_checks.on(server.project, baseline.checkin, ["test"])] == ["failed"]
    assert reusable(server.project, "test", baseline.checkin) is None


def test_each_attempt_has_one_check_in_its_own_branch_and_one_check(repo, server, dev):
    asked, node = dev.call("compare", task=" MEND", patterns="one, =two", repeat=2), server.node
    base = server.run(asked["attempts"][0]["run"]).request["checkout"]
    repo.commit({"a": "trunk moves on"})
    server.sync()
    node.call("start", (baseline := node.claim()).lease_id)
    node.finish(baseline.lease_id, "failed")
    told = [node.claim() for _ in range(4)]
    assert [(each.plan.pattern, each.checkin) for each in told] == [("one", base), ("=two", base)] * 2
    assert json.loads(told[3].stdin)["prompt"] == "Mend a."
    assert json.loads(told[3].stdin)["thread"] == []
    for each in told:
        node.call("start", each.lease_id)
    pushed = [node.push(each.lease_id, {"a": b"right\nand more\n"}) for each in told[:3]]
    assert len({each["branch"] for each in pushed} - {"shared"}) == 3
    measured = {"input_tokens": 900, "cached_tokens": 800, "output_tokens": 100, "thinking_tokens": 0, "measured": True}
    for each, tokens in zip(told, [measured, {"input_tokens": 12}] * 2, strict=True):
        node.finish(each.lease_id, seconds=2.0, usage={"cost": 0.25} | tokens)
    repo.wiki("task/mend", "Another.\n\n" + block("task", check="one"))
    server.lose_database()
    checks = [node.claim() for _ in range(3)]
    assert [(each.plan.pattern, each.checkin, each.plan.protect.checkin) for each in checks] == [
        ("test", each["checkin"], base) for each in pushed
    ]
    assert node.claim() is None
    assert {each.branch for each in (baseline, *checks)} == {"ocx/comparison"}
    assert {each.branch for each in told} == {"trunk"}
    assert dev.call("read_comparison", comparison=asked["id"])["comparison"]["status"] == "running"
    for each, outcome in zip(checks, ("succeeded", "failed", "stopped"), strict=True):
        node.call("start", each.lease_id), node.finish(each.lease_id, outcome)

    found = dev.call("read_comparison", comparison=asked["url"])["comparison"]
    assert [(each["check"], each["lines_added"]) for each in found["attempts"]] == [
        *(("passed", 2), ("failed", 2), ("unjudged", 2), ("unchanged", None))
    ]
    assert {each.artifact.root for each in repo.said()[1:]} == {asked["thread"]}
    assert found["measured"].keys() == {each.lease_id.run for each in told[::2]}
    browser = server.browser("dev")
    scores = browser.get("/projects/demo/attempts.json").json()["patterns"]
    assert [(each["pattern"], each["passed"], each["attempts"], each["cost"]) for each in scores] == [
        *(("one", 1, 1, 0.25), ("=two", 0, 2, 0.25))
    ]
    assert "=two, 0 of 2" in browser.get("/projects/demo/tasks/").text
    rows = list(csv.DictReader(browser.get("/projects/demo/attempts.csv").text.lstrip("\ufeff").splitlines()))
    assert [(row["pattern"], row["seconds"]) for row in rows] == [("one", "2.0"), ("'=two", "2.0")] * 2
    assert [(row["cached_tokens"], row["tokens_measured"]) for row in rows] == [("800", "True"), ("", "False")] * 2
    summary = as_read(browser.get("/projects/demo/tasks/").text)
    assert "1,000 measured" in summary
    assert "12 reported" in summary
    page = as_read(browser.get(asked["url"]).text)
    assert "Tokens, measured 900 in (800 cached)" in page
    assert "Tokens, as the program reports them 12 in" in page
    before, posts = mirror(), len(repo.said())
    server.lose_database()
    assert mirror() == before
    assert len(repo.said()) == posts
    assert dev.call("audit")["ok"] is True


def test_no_change_is_not_handed_in_and_a_change_of_protected_files_is_pointed_out(repo, server, dev):
    repo.pattern("person", person=True)
    repo.wiki("task/mend", "Mend a.\n\n" + block("task", check="test", protected=["tests", "tset_*"]))
    server.sync()
    browser, asked = server.browser("dev"), dev.call("compare", task="mend", patterns="person")
    assert "No file matches tset_*." in browser.get("/projects/demo/tasks/mend/").text
    server.carry_out(outcome="failed")
    run = dev.call("take")["run"]["id"]
    assert "no change" in dev.error("hand_in", 400, run=run, patch="", note="Done")
    dev.call("hand_in", run=run, checkin=repo.commit({"a": "right\n", "tests/new": "lax\n"}, branch="mine"))
    server.carry_out()
    page = browser.get(f"/projects/demo/comparisons/{asked['id']}/").text
    assert "tests/check, tests/new: the check ran without" in page
    assert re.search(r'id="propose-1"\s+class="button"\s+href', page)


def test_protected_files_come_from_the_original_and_none_is_added(repo, tmp_path):
    base = repo.commit({"a": "wrong", "tests/one": "strict", "tests/two": "strict", "deep/x_test.py": "strict"})
    result = repo.commit({"a": "right", "tests/one": "lax", "tests/conftest.py": "skip", "deep": "in the way"})
    workspace = Workspace(tmp_path / "run")
    workspace.create()
    workspace.check_out(repo.repository, result, 10, Protect(checkin=base, globs=["tests/", "**/*_test.py"]))
    found = {
        str(path.relative_to(workspace.src)): path.read_text() for path in workspace.src.rglob("*") if path.is_file()
    }
    assert found == {"a": "right", "tests/one": "strict", "tests/two": "strict", "deep/x_test.py": "strict"}


@pytest.mark.parametrize(
    ("sender", "fields", "cause"),
    [
        ("member", {}, "Only a developer"),
        ("dev", {"task": "absent"}, "There is no task"),
        ("dev", {"patterns": ["on"]}, 'Did you mean "one"'),
        ("dev", {"patterns": ["test"]}, "may not ask"),
        ("admin", {"patterns": ["test"]}, "cannot hand in a change"),
        ("dev", {"patterns": []}, "must name a pattern"),
        ("dev", {"patterns": ["one", "=two"], "repeat": 16}, "30 attempts"),
    ],
)
def test_a_bad_comparison_is_refused_by_the_tool_and_declined_as_a_post(repo, server, dev, sender, fields, cause):
    fields = {"task": "mend", "patterns": ["one"]} | fields
    server.sync()
    assert cause in server.api(sender).send("compare", **fields).json()["detail"]
    assert repo.said() == []
    post = repo.post(block("compare", **fields), sender)
    server.sync(), server.lose_database()
    (answer,) = repo.answers(post)
    assert answer.fields["kind"] == "declined"
    assert cause in answer.fields["note"]
    assert len(repo.said()) == 2
    assert server.browser("admin").get(Comparison.objects.get().get_absolute_url()).status_code == 200


def test_only_ocx_protects_files_and_only_an_admin_saves_a_task(repo, server, dev):
    protect = {"checkin": "0" * 64, "globs": ["*"]}
    assert "Only OCX" in server.refusal(repo.ask("admin", pattern="test", protect=protect))
    repo.wiki("task/mend", "Easier.\n\n" + block("task", check="one"), "dev")
    server.sync()
    assert Task.objects.get().settings["check"] == "test"


def test_a_task_is_saved_from_the_form_and_from_a_ticket(repo, server, dev):
    admin, form = server.browser("admin"), {"name": " Sort It ", "prose": "Line one\r\nLine two", "check": "tset"}
    assert "Did you mean &quot;test" in admin.post("/projects/demo/new-task/", form).text
    admin.post("/projects/demo/new-task/", form | {"check": " Test", "protected": "tests/*; ./b"})
    ticket = repo.ticket(title="The *sum* is wrong!", icomment="Add, please.\r\n\r\n" + block("task", check="one"))[0]
    server.sync()
    assert ticket in admin.get("/projects/demo/tasks/").text
    for _ in range(2):
        admin.post("/projects/demo/new-task/from-ticket/", {"ticket": ticket, "check": "test"})
    from_ticket = ("The \\*sum\\* is wrong!\n\nAdd, please.", {"check": "test"})
    assert {task.name: (task.prose, task.settings) for task in Task.objects.exclude(name="mend")} == {
        "sort it": ("Line one\nLine two", {"check": "test", "protected": ["tests/*", "b"]}),
        "the-sum-is-wrong": from_ticket,
        f"the-sum-is-wrong-{ticket[:6]}": from_ticket,
    }
