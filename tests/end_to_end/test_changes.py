"""Chromium, on a change's page: from a ticket or a person's branch to an accepted release."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import block
from tests.support.dashboard import errors_of, fetch, new_context, sign_in

PAGE = "<h1>Shop</h1>\n<p>Open on Monday</p>\n<p>Welcome</p>\n"
AGENT = """
if grep -qz 'Spell it out.*Say until when'
then sed -i 's/Sun\\.$/Sunday/; s/TODO/Until six/' index.html
else printf 'Open on Sun.\\nTODO\\n' >>index.html
fi
"""


@pytest.fixture
def repo(stack):
    repo = stack.repo
    repo.wiki("branch/trunk", "It has no gate yet.")
    repo.commit({"index.html": PAGE})
    repo.pattern("test", command=["sh", "-c", "! grep TODO index.html"])
    repo.wiki("branch/trunk", block("branch", checks=["test"], approvals=1))
    return repo


@pytest.fixture
def page(stack, page):
    errors = errors_of(page, ["status of 4"])
    sign_in(page, stack, "admin")
    yield page
    assert errors == []


@pytest.fixture
def author(stack, browser):
    with new_context(browser) as context:
        sign_in(page := context.new_page(), stack)
        yield page


def draft(page, line, text, suggestion=None):
    page.locator("#files .plus > code", has_text=line).click()
    box = page.locator(".draft", has=page.locator("textarea:focus"))
    box.get_by_label("Comment on this line").fill(text)
    if suggestion:
        box.get_by_role("button", name="Suggest a replacement").click()
        box.get_by_label("Replace the line with").fill(suggestion)
    page.get_by_role("button", name="Add to review").click()


def send(page, verdict):
    page.locator(".review-panel > summary").click()
    page.get_by_role("radio", name=verdict).check()
    page.get_by_role("button", name="Send review").click()


def approve_and_merge(page):
    expect(page.locator("#state")).to_contain_text("It waits for approval.")
    expect(page.locator("#merge")).to_be_disabled()
    send(page, "Approve")
    expect(page.locator("#approvals")).to_contain_text("1 of 1 approval by admin")
    page.get_by_role("button", name="Merge into trunk").click()
    expect(page.locator("#state")).to_contain_text("Merged into trunk by admin")


def stage(page, app):
    page.get_by_role("link", name="Apps", exact=True).click()
    page.get_by_role("link", name=app).click()
    page.get_by_role("button", name="Stage", exact=True).click()
    expect(page.get_by_role("button", name="Accept")).to_be_enabled()


def accept(page, url, words):
    page.get_by_role("button", name="Accept").click()
    expect(page.frame_locator("iframe[title=Current]").locator("body")).to_contain_text(words)
    return fetch(url).text


def test_from_a_ticket_through_an_agents_fix_to_a_release(stack, repo, admin, page):
    repo.app("shop")
    repo.pattern("writer", command=["sh", "-c", AGENT], user="agent-a", mention=True)
    ticket, _ = repo.ticket("admin", title="Say that we open on Sunday", status="Open", icomment="@writer Please.")

    needed = page.locator("li.needed", has_text="Say that we open on Sunday")
    expect(needed).to_contain_text("It fails the check test.")
    needed.get_by_role("link", name="Say that we open on Sunday").click()
    assert re.search(r"/projects/demo/changes/ocx/\w{10}/$", page.url)
    expect(page.locator(".check")).to_contain_text("failed")
    expect(page.locator("#merge")).to_be_disabled()
    expect(page.get_by_role("button", name="Fix the checks")).to_be_visible()

    draft(page, "Open on Sun.", "Spell it out")
    draft(page, "TODO", "Say until when")
    page.reload()
    expect(page.locator("#draft-count")).to_have_text("2 draft comments")
    send(page, "Request changes")
    expect(page.get_by_text("Your review is sent.")).to_be_visible()
    page.get_by_role("link", name="Show it as it is now.").click()
    expect(page.locator("#live .comment-thread .flag")).to_have_text(["outdated"] * 2)
    page.get_by_role("link", name="See what is new since your last review").click()
    expect(page.locator("#files .minus")).to_have_text(["-Open on Sun.", "-TODO"])

    approve_and_merge(page)
    assert [each.fields["verdict"] for each in repo.said() if "verdict" in each.fields][-2:] == ["changes", "approve"]
    assert repo.repository.value("SELECT status FROM ticket WHERE tkt_uuid = ?", ticket) == "Closed"
    stage(page, "shop")
    assert accept(page, admin.url("shop"), "Sunday") == PAGE + "Open on Sunday\nUntil six\n"


def test_from_a_persons_branch_with_a_conflict_to_a_release(stack, repo, admin, page, author):
    def on_branch(text, **more):
        return repo.commit({"index.html": text}, branch="hours", comment="Open on Friday", **more)

    repo.app("kiosk")
    admin.ship("kiosk")
    on_branch(ours := PAGE.replace("Monday", "Friday") + "TODO\n<p>Godbye</p>\n")
    pushed = repo.commit({"index.html": PAGE.replace("Monday", "Tuesday")}, comment="Straight to trunk")
    page.get_by_role("link", name="Changes", exact=True).click()
    expect(page.locator("li", has_text="Straight to trunk")).to_contain_text("not reviewed")
    expect(page.get_by_role("button", name="Propose")).to_be_visible()

    author.get_by_role("link", name="Changes", exact=True).click()
    author.get_by_role("button", name="Propose").click()
    author.get_by_label("Description").fill("We have *moved* the day.")
    author.get_by_role("button", name="Propose").click()
    expect(author.locator("h1")).to_have_text("Open on Friday")

    page.get_by_role("link", name="Open on Friday", exact=True).click()
    expect(page.locator("#conflicts")).to_contain_text("index.html")
    expect(page.locator(".check")).to_contain_text("failed")
    expect(page.locator("#merge")).to_be_disabled()
    page.get_by_role("button", name="Side by side").click()
    draft(page, "Friday", "Is it both days?")
    draft(page, "Godbye", "A letter is missing", "<p>Goodbye</p>")

    on_branch("<!doctype html>\n" + ours, parent="hours")
    send(page, "Request changes")
    expect(page.locator("#review-form [role=alert]")).to_contain_text("is stale")
    page.get_by_role("link", name="Show it as it is now.").click()
    expect(page.locator(".drafts code")).to_have_text(["index.html:3", "index.html:6"])
    send(page, "Request changes")
    first = page.locator("#files .comment-thread", has_text="both days")
    first.get_by_label("Reply").fill("Ask @dev")
    first.get_by_role("button", name="Reply").click()
    expect(first.locator(".prose").last).to_have_text("Ask @dev")
    first.get_by_role("button", name="Resolve").click()
    expect(first).to_contain_text("resolved by admin")

    both = "<!doctype html>\n" + PAGE.replace("Monday", "Tuesday and Friday")
    on_branch(both + "<p>Godbye</p>\n", parent="hours", merged=[pushed])
    author.get_by_role("link", name="Overview", exact=True).click()
    author.locator("li", has_text="admin mentioned you").get_by_role("link").click()
    expect(author.locator("#conflicts")).to_contain_text("No conflicts")
    author.locator("#files").get_by_role("button", name="Apply").click()
    expect(author.get_by_text("The suggestion is applied")).to_be_visible()
    author.close()
    page.reload()
    page.get_by_role("button", name="Stage kiosk").click()
    expect(page.frame_locator("iframe[title=Preview]").locator("body")).to_contain_text("Goodbye")
    page.goto(f"{stack.url}/projects/demo/changes/hours/")
    assert "Goodbye" in fetch(page.get_by_role("link", name="Preview of kiosk").get_attribute("href")).text

    approve_and_merge(page)
    stage(page, "kiosk")
    expect(page.locator("#unreviewed")).to_contain_text("1 check-in in this release")
    expect(page.locator("li", has_text="not reviewed")).to_contain_text("Straight to trunk")
    assert accept(page, admin.url("kiosk"), "Goodbye") == both + "<p>Goodbye</p>\n"
