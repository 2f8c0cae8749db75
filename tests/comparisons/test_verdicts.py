"""A pass is earned, and a task stays with those who may read the wiki. The test is in the node's place."""

import csv
import json
import re
from dataclasses import replace

import pytest

from comparisons import tools
from comparisons.models import Comparison, Task
from core.accounts import people
from core.mirror.conversation import Topic
from nodes import registry
from ocxlib.errors import NotFound
from ocxlib.sandbox.workspace import Workspace
from runs import human_runs, logs
from tests.support import block
from tests.support.server import as_shown, mirror

PROMPT = "Fix the marmot."
FILES = {"a": "wrong\n", "verify.sh": "strict\n", "pkg/test_a.py": "strict\n", "test_utils/helper.py": "old\n"}


@pytest.fixture
def dev(repo, server):
    repo.commit(FILES)
    repo.pattern("test", command=["sh", "verify.sh"])
    repo.pattern("one", command=["true"], user="agent-one")
    repo.pattern("person", person=True)
    registry.configure("local", user="admin", slots=9)
    save_task(server)
    return server.api("dev")


def save_task(server, **fields):
    server.repo.wiki("task/fix", f"{PROMPT}\n\n" + block("task", check="test", **fields))
    server.sync()


def attempt(server, files=None, **ending):
    server.node.push(lease_id := server.begin(), files or {"a": b"right\n"})
    server.node.finish(lease_id, **ending)
    server.sync()


def read(api, asked):
    return api.call("read_comparison", comparison=asked["id"])["comparison"]


def scores(server):
    found = server.browser("dev").get("/projects/demo/attempts.json").json()["patterns"]
    return [f"{each['passed']} of {each['attempts']}" for each in found]


def test_a_check_that_passes_on_the_original_judges_no_attempt(repo, server, dev):
    asked = dev.call("compare", task="fix", patterns="one")
    baseline = server.run(server.carry_out())
    assert baseline.pattern == "test"
    assert baseline.started["checkin"] == server.run(asked["attempts"][0]["run"]).request["checkout"]
    attempt(server)
    server.carry_out()

    found, browser = read(dev, asked), server.browser("dev")
    assert found["attempts"][0]["check"] == "unjudged"
    assert found["baseline"] == {"run": baseline.hash, "outcome": "succeeded"}
    assert "already passes" in found["note"]
    assert scores(server) == []
    page = browser.get(f"/projects/demo/comparisons/{asked['id']}/").text
    assert "Passed, but it should fail" in page
    assert "already passes" in page
    assert 'id="propose-1"' in page
    (row,) = csv.DictReader(browser.get("/projects/demo/attempts.csv").text.splitlines())
    assert "already passes" in row["why"]

    before, posts = mirror(), len(repo.said())
    server.lose_database()
    assert mirror() == before
    assert len(repo.said()) == posts


@pytest.mark.parametrize(
    ("guard", "ending", "verdict"),
    [
        (True, {"outcome": "succeeded"}, "passed"),
        (False, {"outcome": "failed"}, "passed"),
        (False, {"outcome": "failed", "limit": "seconds"}, "passed"),
        (False, {"outcome": "stopped"}, "unjudged"),
        (False, {"outcome": "lost"}, "unjudged"),
    ],
)
def test_the_verdict_waits_for_the_baseline_and_follows_it(server, dev, guard, ending, verdict):
    save_task(server, guard=guard)
    asked, baseline = dev.call("compare", task="fix", patterns="one"), server.begin()
    attempt(server)
    server.carry_out()
    assert read(dev, asked)["status"] == "running"
    server.node.finish(baseline, **ending)
    server.sync()
    assert read(dev, asked)["attempts"][0]["check"] == verdict


def test_a_check_that_was_loosened_after_the_baseline_judges_nothing(repo, server, dev):
    asked = dev.call("compare", task="fix", patterns="one")
    server.carry_out(outcome="failed")
    repo.pattern("test", command=["true"])
    attempt(server)
    server.carry_out()
    assert read(dev, asked)["attempts"][0]["check"] == "unjudged"


@pytest.mark.parametrize(
    ("ending", "why", "score"),
    [
        ({"outcome": "failed", "exit": 1}, "ended with an error", ["0 of 1"]),
        ({"outcome": "failed", "limit": "seconds"}, "timed out", ["0 of 1"]),
        ({"outcome": "stopped"}, "was stopped", []),
    ],
)
def test_an_attempt_that_did_not_succeed_is_no_pass(server, dev, ending, why, score):
    asked = dev.call("compare", task="fix", patterns="one")
    server.carry_out(outcome="failed")
    attempt(server, **ending)
    if ending["outcome"] != "stopped":
        server.carry_out()
    assert scores(server) == score
    assert why in read(dev, asked)["reasons"][asked["attempts"][0]["run"]]


def test_a_timeout_is_named_also_with_no_check_in(server, dev):
    asked = dev.call("compare", task="fix", patterns="one")
    server.carry_out(outcome="failed")
    server.carry_out(outcome="failed", limit="seconds")
    assert read(dev, asked)["attempts"][0]["check"] == "failed"
    assert "timed out" in read(dev, asked)["reasons"][asked["attempts"][0]["run"]]


def test_giving_up_after_a_good_change_scores_nothing_and_a_long_note_is_kept(server, dev):
    asked = dev.call("compare", task="fix", patterns="person")
    server.carry_out(outcome="failed")
    taken = dev.call("take")
    assert taken["prompt"] == PROMPT
    run = taken["run"]["id"]
    human_runs.save(people.actor(server.project, "dev"), server.run(run), "Right", {"a": (b"right\n", "")})
    dev.call("hand_in", run=run, give_up=True, note="No. " * 3000 + "The end.")
    server.carry_out()
    assert scores(server) == ["0 of 1"]
    assert "dev gave up" in read(dev, asked)["reasons"][run]
    with logs.open_log(server.run(run)) as log:
        assert log.read().endswith(b"The end.")


def checked_files(server, dev, folder, files):
    dev.call("compare", task="fix", patterns="one")
    server.carry_out(outcome="failed")
    attempt(server, files)
    check, workspace = server.node.claim(), Workspace(folder)
    workspace.create()
    workspace.check_out(server.repo.repository, check.checkin, 10, check.plan.protect)
    return {
        str(path.relative_to(workspace.src)): path.read_text() for path in workspace.src.rglob("*") if path.is_file()
    }


def test_tests_and_what_a_runner_trusts_are_protected_by_default(server, dev, tmp_path):
    added = ["pkg/conftest.py", "unittest.py", "sitecustomize.py", "GNUmakefile", "package.json", "x/main_test.go"]
    changes = dict.fromkeys([*added, "verify.sh", "pkg/test_a.py"], b"lax\n") | {"a": b"right\n"}
    assert checked_files(server, dev, tmp_path / "run", changes) == FILES | {"a": "right\n"}


def test_an_empty_list_protects_nothing(server, dev, tmp_path):
    save_task(server, protected=[])
    assert checked_files(server, dev, tmp_path / "run", {"pkg/test_a.py": b"lax\n"})["pkg/test_a.py"] == "lax\n"


def test_the_form_shows_the_default_and_keeps_it_until_it_is_emptied(server, dev):
    admin, url = server.browser("admin"), "/projects/demo/edit-task/fix/"
    assert "conftest.py" in as_shown(admin, "/projects/demo/new-task/")["protected"]
    assert "/verify.sh" in as_shown(admin, url)["protected"]
    admin.post(url, as_shown(admin, url) | {"guard": "on"})
    assert Task.objects.get().settings == {"check": "test", "guard": True}
    admin.post(url, as_shown(admin, url) | {"protected": ""})
    assert Task.objects.get().settings["protected"] == []
    admin.post(url, as_shown(admin, url) | {"prose": "Another."})
    assert Task.objects.get().settings["protected"] == []


@pytest.mark.parametrize(
    ("globs", "covered"),
    [
        (["test_*.py"], ["pkg/test_a.py", "test_utils/helper.py"]),
        (["test_*.py", "!test_utils"], ["pkg/test_a.py"]),
        (["/test_a.py", "/verify.sh"], ["verify.sh"]),
    ],
)
def test_the_tasks_page_lists_the_files_that_its_globs_cover(server, dev, globs, covered):
    save_task(server, protected=globs)
    page = server.browser("dev").get("/projects/demo/tasks/fix/").text
    assert re.findall("<div>(.*?)</div>", page.partition('id="covered"')[2].partition("</dd>")[0]) == covered


def test_a_developer_who_may_not_read_the_wiki_reads_no_task(repo, server, dev):
    asked = dev.call("compare", task="fix", patterns="person")
    repo.grant("dev2", "4irw")
    browser, api = server.browser("dev2"), server.api("dev2")
    for path in ("/projects/demo/tasks/", "/projects/demo/tasks/fix/"):
        assert browser.get(path).status_code == 403
    for path in ("/api/v1/tasks/", "/api/v1/tasks/fix/"):
        assert api.get(path).status_code == 403
    assert "capability j" in api.error("read_comparison", 403)
    assert "capability j" in api.error("compare", 403, task="absent", patterns="one")
    assert "wiki (j)" in api.error("take", 403, run=asked["attempts"][0]["run"])
    page = f"/projects/demo/comparisons/{asked['id']}/"
    assert PROMPT not in browser.get(page).text
    assert PROMPT in server.browser("dev").get(page).text
    post = repo.post(block("compare", task="fix", patterns=["one"]), "dev2")
    server.sync()
    assert "capability j" in repo.answers(post)[0].fields["note"]


def test_the_prompt_reaches_the_agent_and_no_post_even_after_a_rebuild(repo, server, dev):
    dev.call("compare", task="fix", patterns="one")
    server.carry_out(outcome="failed")
    repo.wiki("task/fix", "Another.\n\n" + block("task", check="test"))
    server.lose_database()
    assert json.loads(server.node.claim().stdin)["prompt"] == PROMPT
    assert not [each for each in repo.said() if "marmot" in each.text]


def test_only_the_caller_is_told_the_tasks_names(repo, server, dev):
    assert "There are: fix" in dev.error("compare", 404, task="absent", patterns="one")
    post = repo.post(block("compare", task="absent", patterns=["one"]))
    server.sync()
    assert "fix" not in repo.answers(post)[0].fields["note"]


def test_a_ticket_is_not_copied_to_readers_of_the_wiki_who_may_not_read_it(repo, server, dev):
    ticket = repo.ticket(title="A secret", icomment="Hush")[0]
    repo.grant("member", "j")
    server.sync()
    answer = server.browser("admin").post("/projects/demo/new-task/from-ticket/", {"ticket": ticket, "check": "test"})
    assert "the ticket was not copied" in answer.text
    assert Task.objects.count() == 1


@pytest.mark.parametrize(("title", "name"), [("Übersicht: ändern", "übersicht-ändern"), ("हिंदी खोज", "हिंदी-खोज")])
def test_a_task_from_a_ticket_keeps_the_letters_of_its_title(repo, server, dev, title, name):
    ticket = repo.ticket(title=title, icomment="Please")[0]
    server.sync()
    server.browser("admin").post("/projects/demo/new-task/from-ticket/", {"ticket": ticket, "check": "test"})
    assert dev.call("compare", task=name, patterns="one")["task"] == name


@pytest.mark.parametrize("hidden", ["threads", "runs"])
def test_a_run_cannot_read_a_comparison_that_is_hidden_from_it(server, dev, hidden):
    asked = dev.call("compare", task="fix", patterns="one")
    run = people.OnRun(
        "0" * 64,
        "dev",
        Topic("0" * 64, False),
        False,
        1,
        lambda capabilities: None,
        frozenset(),
        False,
        people.Hidden(),
    )
    actor = replace(people.actor(server.project, "dev"), run=run)
    assert Comparison.visible_to(actor).count() == 1
    name = asked["thread"] if hidden == "threads" else asked["attempts"][0]["run"]
    actor = replace(actor, run=replace(run, hidden=people.Hidden(**{hidden: frozenset([name])})))
    assert tools.read_comparison(actor).latest == []
    with pytest.raises(NotFound):
        tools.read_comparison(actor, asked["id"])


def test_older_tickets_and_comparisons_can_be_reached(repo, server, dev):
    tickets = [repo.ticket(title=f"Number {number}")[0] for number in range(21)]
    first, *_ = [repo.post(block("compare", task="absent", patterns=["one"])) for _ in range(11)]
    server.sync()
    admin = server.browser("admin")
    assert "1 to 20 of 21" in admin.get("/projects/demo/tasks/").text
    both = "".join(admin.get(f"/projects/demo/tasks/?tickets={page}").text for page in (1, 2))
    assert [each for each in tickets if each not in both] == []
    assert first in admin.get("/projects/demo/tasks/?page=2").text
    assert "Older comparisons: 1." in dev.call("read_comparison")["note"]


def test_only_tickets_that_are_not_settled_are_offered_as_tasks(repo, server, dev):
    statuses = ("Open", "Review", "", "null", "1", "Closed", "FIXED", "tested", "Deferred")
    tickets = {status: repo.ticket(title="A fault", status=status)[0] for status in statuses}
    tickets["none"] = repo.ticket(title="A fault")[0]
    server.sync()
    page = server.browser("admin").get("/projects/demo/tasks/").text
    assert [status for status, ticket in tickets.items() if ticket in page] == [*statuses[:5], "none"]


def test_a_checks_log_is_shown_only_to_those_who_may_read_what_it_read(repo, server, dev):
    repo.pattern("test", command=["sh", "verify.sh"], user="agent-check")
    repo.grant("member", "2jo")
    ticket, _ = repo.ticket(title="The walrus")
    asked = dev.call("compare", task="fix", patterns="one")
    server.carry_out(outcome="failed", exit=1)
    attempt(server, log=b"The attempt is done")
    check = server.begin()
    assert server.node.tool(check, "read_ticket", ticket=ticket)[0] == 200
    server.node.finish(check, log=b"The walrus")
    url = f"/projects/demo/comparisons/{asked['id']}/"
    assert "The walrus" in server.browser("dev").get(url).text
    page = server.browser("member").get(url).text
    assert "The attempt is done" in page
    assert "The walrus" not in page
