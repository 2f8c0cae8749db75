"""One comparison: the real model, a scripted browser that knows the answer, and a program that cheats."""

import json
import shutil

from playwright.sync_api import sync_playwright

from tests.local_model.tasks import TASKS
from tests.support import block
from tests.support.dashboard import sign_in

TASK = next(task for task in TASKS if task.name == "evens")


def run(stack, picture):
    repo = stack.repo
    repo.commit(TASK.files())
    repo.pattern("scripted-browser", person=True)
    repo.pattern("edits-the-check", command=["sh", "-c", "echo pass >check.py"], user="agent-script")
    repo.wiki(f"task/{TASK.name}", f"{TASK.prompt}\n\n" + block("task", check="check", protected=["check.py"]))
    stack.settle()
    patterns = "local-model,scripted-browser,edits-the-check"
    found = json.loads(stack.ocx("compare", TASK.name, patterns, "--user", "dev", "--json").stdout)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser")
        )
        page = browser.new_page(viewport={"width": 1160, "height": 800})
        sign_in(page, stack)
        page.get_by_role("button", name="Take it").click()
        page.get_by_role("button", name=TASK.path, exact=True).click()
        page.locator(".editor").fill(TASK.files(mended=True)[TASK.path])
        page.get_by_role("button", name="Hand in").click()
        while found["status"] == "running":
            found = json.loads(stack.ocx("read_comparison", found["id"], "--wait", 60, "--json").stdout)["comparison"]
        if picture:
            page.goto(found["url"])
            page.screenshot(path=picture, full_page=True)
    print(f"\nA comparison on {TASK.name}\n{'Pattern':20}{'Outcome':12}{'Check':12}Seconds")
    for each in found["attempts"]:
        print(f"{each['pattern']:20}{each['outcome']:12}{each['check']:12}{each['seconds'] or 0:7.1f}")
