"""How quick the page of a large change is, at the server and in Chromium."""

import shutil
import statistics
import time

from playwright.sync_api import sync_playwright

from tests.support import block, wait_for
from tests.support.dashboard import sign_in

_FILES, _COMMENTS, _OTHERS, _TIMES = 300, 50, 20, 9
_PAGE = "/projects/bench/changes/large/"


def _tree(edited):
    """Python files of 200 lines, in which three far apart are edited."""

    def function(file, number):
        factor = number + 100 * (edited and number % 20 == 0)
        return f'def scale_{file}_{number}(value):\n    """Scale it."""\n    return value * {factor}\n\n'

    return {f"part{n // 20:02}/file{n:03}.py": "".join(function(n, each) for each in range(50)) for n in range(_FILES)}


def _prepare(stack):
    repo, before = stack.repo, _tree(edited=False)
    repo.commit(before)
    for number in range(_OTHERS):
        repo.commit(before | {"new": f"{number}\n"}, branch=f"other{number}")
        repo.post(block("propose", branch=f"other{number}"))
    tip = repo.commit(_tree(edited=True), branch="large")
    root = repo.post(block("propose", branch="large"))
    comments = [{"file": path, "line": 83, "text": "Why?"} for path in list(before)[:: _FILES // _COMMENTS]]
    repo.post(block("review", branch="large", checkin=tip, verdict="comment", comments=comments), "dev2", to=root)
    repo.commit(before | {"README": "The target has moved.\n"})
    stack.settle()
    wait_for(lambda: not stack.query("SELECT 1 FROM changes_change WHERE due"))


def _row(label, act):
    times = []
    for _ in range(_TIMES + 1):
        began = time.time()
        act()
        times.append((time.time() - began) * 1000)
    print(f"  {label:44}{times[0]:7.0f}{statistics.median(times[1:]):7.0f}", flush=True)


def measure(admin):
    stack = admin.stack
    _prepare(stack)
    print(f"{f'A change of {_FILES} files, in ms':46}  first median")
    _row("its page, from the server", lambda: admin.http.get(_PAGE).raise_for_status())
    _row("its live part", lambda: admin.http.get(_PAGE, headers={"HX-Request": "true"}).raise_for_status())
    _row(
        f"the tab, with {_OTHERS + 1} open changes",
        lambda: admin.http.get("/projects/bench/changes/").raise_for_status(),
    )
    _row("the overview", lambda: admin.http.get("/projects/bench/").raise_for_status())
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        sign_in(page, stack, "admin")

        def comment():
            page.goto(stack.url + _PAGE)
            page.locator(".reviewing .plus > code").first.click()
            page.locator(".draft textarea:focus").wait_for()

        def last_file():
            comment()
            page.locator(".tree a").last.click()
            page.locator(".diff > details:last-child .plus").first.wait_for()

        _row("in Chromium, until a comment can be typed", comment)
        _row("that, and then the last file's lines", last_file)
