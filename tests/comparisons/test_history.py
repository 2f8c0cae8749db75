"""Tasks from check-ins that changed both tests and code."""

import re

import pytest

from comparisons.models import Task
from ocxlib.fossil import cards
from runs.models import Run

OLD = {"shop.py": "wrong", "tests/test_shop.py": "lax", "tests/test_gone.py": "old", "README.md": "a"}
NEW = {"shop.py": "right", "tests/test_shop.py": "strict", "tests/data.json": "{}", "README.md": "On marmots"}


@pytest.fixture
def admin(repo, server):
    repo.commit(OLD)
    repo.pattern("test", command=["true"])
    repo.pattern("agent", command=["true"], user="agent-a")
    return server.browser("admin")


def offered(server, admin):
    server.sync()
    return re.findall(r'name="checkin"\s+value="(\w+)"', admin.get("/projects/demo/tasks/").text)


def test_only_a_change_of_both_tests_and_code_is_offered(repo, server, admin):
    before = offered(server, admin)
    repo.commit(OLD | {"shop.py": "other"})
    docs = repo.commit(OLD | {"shop.py": "other", "tests/test_shop.py": "other", "README.md": "c"})
    both = repo.commit(NEW)
    assert offered(server, admin) == [both, *before]
    refused = admin.post("/projects/demo/new-task/from-history/", {"checkin": docs, "check": "test"}, follow=True)
    assert "did not change both" in refused.text


def test_a_merged_pull_request_is_one_task_with_its_own_words(repo, server, admin):
    before, base = offered(server, admin), repo.commit(OLD | {"other": ""})
    words = "Fix `add()` for __init__\n\n- first\n\n    def f(*args):\n        return args[0]"
    work = repo.commit(NEW, comment="wip")
    merge = repo.commit(NEW, parent=base, merged=[work], comment=f"Merge pull request #7 from a/feat\n\n{words}")
    assert offered(server, admin) == [merge, *before]
    admin.post("/projects/demo/new-task/from-history/", {"checkin": merge, "check": "test"})
    assert offered(server, admin) == before
    assert Task.objects.get().prose.startswith(f"{words}\n\nwip\n\nThe tests for this are in `tests/")
    assert Task.objects.get().name.startswith("fix-add-for-init")


def test_a_pulls_merge_leaves_the_tasks_that_it_brought_in(repo, server, admin):
    before, base = offered(server, admin), repo.commit(OLD | {"other": ""})
    one, two = OLD | {"m.py": "1", "tests/test_m.py": "1"}, OLD | {"m.py": "2", "tests/test_m.py": "2"}
    first, second = repo.commit(one), repo.commit(two)
    mine = repo.commit(OLD | {"README.md": "typo"}, parent=base)
    repo.commit(two | {"README.md": "typo"}, parent=mine, merged=[second])
    assert offered(server, admin) == [second, first, *before]


def test_the_task_starts_from_the_old_code_with_the_new_tests_and_hides_the_answer(repo, server, admin):
    work = repo.commit(NEW, branch="work", comment="Round <b>totals</b> up\n```json")
    merge = repo.commit(NEW, merged=[work], comment="Merge work")
    repo.commit(NEW | {"later.py": ""})
    repo.pattern("everywhere", command=["true"], on=["*"])
    assert merge in offered(server, admin)
    admin.post("/projects/demo/new-task/from-history/", {"checkin": merge, "check": "test"})
    assert merge not in offered(server, admin)
    task = Task.objects.get()
    assert task.name == "round-b-totals-b-up-json"
    assert "Merge work" not in task.prose
    start = {path: content.decode() for path, (_, content) in repo.tree(task.settings["checkout"]).items()}
    assert start == NEW | {"shop.py": "wrong", "README.md": "a"}
    assert not Run.objects.exists()

    server.api("dev").call("compare", task=task.name, patterns="agent")
    server.carry_out(outcome="failed")
    attempt = server.begin()
    for checkout in (work, merge, "trunk"):
        assert "its solution" in server.node.tool(attempt, "read_file", path="shop.py", checkout=checkout)[1]
    own = server.node.tool(attempt, "read_file", path="shop.py", checkout=task.settings["checkout"])
    assert own[1]["text"] == "wrong"
    assert server.node.tool(attempt, "search", query="marmots")[1]["results"] == []
    assert server.api("dev").call("search", query="marmots")["results"]
    assert server.node.tool(attempt, "read_source", id=cards.name_of(b"right"))[0] == 404
    repo.pattern("shell", command=["true"], ask=["agent-a"])
    server.sync()
    assert "its solution" in server.node.tool(attempt, "create", pattern="shell")[1]


def test_an_attempt_gets_no_cache_that_may_hold_the_solution_and_has_one_turn(repo, server, admin):
    cache = {"paths": [".venv"]}
    repo.pattern("cached", command=["true"], cache=cache)
    repo.pattern("agent", command=["true"], user="agent-a", toolchain_of="cached", session=True)
    repo.pattern("own", command=["true"], user="agent-a", cache=cache)
    solved = repo.commit(NEW)
    server.sync()
    admin.post("/projects/demo/new-task/from-history/", {"checkin": solved, "check": "test"})
    server.api("dev").call("compare", task=Task.objects.get().name, patterns="agent,own")
    server.carry_out(outcome="failed")
    told = {each.plan.pattern: each for each in (server.node.claim(), server.node.claim())}
    assert told["agent"].checks.cache_access.scopes == []
    assert told["own"].plan.cache_access.scopes == []
    assert not told["agent"].plan.session
