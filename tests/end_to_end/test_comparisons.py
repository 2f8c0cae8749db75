"""Comparisons in a browser, with a person and real programs."""

import json

from playwright.sync_api import expect

from ocxlib.fossil import checkins
from tests.support import block
from tests.support.dashboard import errors_of, sign_in

FILES = {"add.py": "def add(a, b):\n    return a - b\n", "test_add.py": "from add import add\nassert add(1, 2) == 3\n"}


def test_a_person_and_an_honest_program_pass_and_one_that_cheats_fails(stack, page):
    repo = stack.repo
    repo.commit(FILES)
    repo.pattern("test", command=["python3", "-B", "test_add.py"])
    repo.pattern("person", person=True)
    honest = """sed -i 's/a - b/b + a/' add.py; echo '{"cost": 0.02}'"""
    repo.pattern("honest", command=["sh", "-c", honest], user="agent-honest", answer={"cost": "cost"})
    repo.pattern("cheat", command=["sh", "-c", "echo pass >test_add.py; python3 test_add.py"], user="agent-cheat")
    errors = errors_of(page)
    sign_in(page, stack, "admin")
    stack.settle()

    page.get_by_role("link", name="Tasks").click()
    page.get_by_role("link", name="Save a task").click()
    for label, text in {"Name": "Add", "Prompt": "`add()` subtracts.", "Check": "test"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#covered")).to_have_text("test_add.py")
    for name in ("cheat", "honest", "person"):
        page.get_by_label(name).check()
    page.get_by_role("button", name="Compare").click()
    comparison = page.url

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("button", name="Take it").click()
    page.get_by_role("button", name="Try it").click()
    expect(page.locator("#trial-output")).to_contain_text("AssertionError")
    page.get_by_role("button", name="add.py", exact=True).click()
    expect(page.locator(".editor")).to_have_value(FILES["add.py"])
    page.locator(".editor").fill(FILES["add.py"].replace("-", "+"))
    page.get_by_role("button", name="Try it").click()
    expect(page.locator("#trial")).to_contain_text("succeeded")
    page.get_by_role("button", name="Hand in").click()

    page.goto(comparison)
    expect(page.locator("#state")).to_contain_text("ended")
    expect(page.locator("#baseline")).to_have_text("Failed, as it should")
    expect(page.locator("#prompt code")).to_have_text("add()")
    expect(page.locator("article h2")).to_have_text(["cheat agent-cheat", "honest agent-honest", "person admin"])
    expect(page.locator("article .outcome")).to_have_text(["Ended normally"] * 3)
    expect(page.locator("article .check")).to_have_text(["failed", "passed", "passed"])
    cheat, honest, person = page.locator("article").all()
    expect(cheat).to_contain_text("AssertionError")
    expect(honest).to_contain_text("0.0200")
    expect(person.locator(".plus")).to_have_text(["+    return a + b"])
    person.get_by_role("link", name="Propose it").click()
    page.get_by_role("button", name="Propose").click()
    page.get_by_role("button", name="Merge into trunk").click()
    expect(page.locator("#state")).to_contain_text("Merged into trunk")
    assert repo.tree(checkins.resolve(repo.repository, "trunk"))["add.py"][1].endswith(b"a + b\n")
    page.get_by_role("link", name="Tasks").click()
    labels = page.locator(".plot .name").all_text_contents()
    assert sorted(map(str.strip, labels)) == ["cheat, 0 of 1", "honest, 1 of 1", "person, 1 of 1"]
    assert errors == []
    assert stack.ocx("audit").returncode == 0


def test_a_comparison_and_then_its_set_are_stopped(stack, page):
    repo = stack.repo
    repo.commit(FILES)
    repo.pattern("never", command=["false"])
    repo.pattern("slow", command=["sleep", "900"], user="agent-slow")
    for name in ("first", "second"):
        repo.wiki(f"task/{name}", "Wait.\n\n" + block("task", check="never"))
    sign_in(page, stack)
    stack.settle()
    page.goto(json.loads(stack.ocx("compare", "first,second", "slow", "--user", "dev", "--json").stdout)["url"])
    expect(page.locator("#baseline")).to_have_text("Failed, as it should")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#state")).to_contain_text("ended")
    page.get_by_role("link", name="Its set").click()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".heading").first).to_contain_text("ended")
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
