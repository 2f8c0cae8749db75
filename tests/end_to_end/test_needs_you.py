"""Chromium on the overview: the clocks that run in the browser, and dismissing by keyboard."""

import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.support.dashboard import sign_in
from tests.support.stack import UNTIL_RELEASED


def test_elapsed_time_runs_in_a_browser_whose_clock_is_wrong(stack, page):
    stack.repo.pattern("slow", command=["sh", "-c", f"test -e quick || {{ {UNTIL_RELEASED}; }}"], on=["slow-*"])
    stack.repo.commit({"quick": ""}, branch="slow-1")
    stack.ended(stack.repo.ask(pattern="slow", checkout="slow-1"))
    run = stack.repo.ask(pattern="slow")
    stack.await_output(run)
    page.clock.install(time=datetime.now(UTC) + timedelta(days=3))
    sign_in(page, stack)
    row = page.get_by_role("listitem").filter(has_text=run[:10])
    expect(row.get_by_role("timer")).to_have_text(re.compile(r"^(\d+ min )?\d+ s$"))
    expect(row).to_contain_text("usually")
    page.clock.fast_forward("02:00:00")
    expect(row.get_by_role("timer")).to_contain_text("2 h")
    expect(row.get_by_role("timer")).to_have_class("overdue")
    expect(row).to_contain_text("2 h ago")
    stack.release(run)


def test_a_red_main_branch_leads_to_its_check_in_and_is_dismissed_by_keyboard(stack, page):
    stack.repo.pattern("red", command=["false"])
    stack.repo.commit({"a": "1"}, comment="Break the build")
    stack.ended(stack.repo.ask("dev2", pattern="red"))
    sign_in(page, stack)
    page.get_by_role("button", name="Dismiss red").press("Enter")
    page.get_by_role("link", name="1 dismissed").press("Enter")
    page.get_by_role("link", name="red trunk Break the build").press("Enter")
    page.locator("#checkin").press("Enter")
    expect(page.locator("#state")).to_contain_text("0 passed, 1 failed")
