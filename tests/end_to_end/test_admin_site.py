"""Chromium, on the admin site and the API's reference."""

from playwright.sync_api import expect

from tests.support import wait_for
from tests.support.dashboard import errors_of, fetch, sign_in
from tests.support.repo import Repo, password


def test_a_pattern_made_in_the_admin_site_is_in_fossil_and_runs(stack, page):
    errors = errors_of(page)
    sign_in(page, stack, "admin")
    page.get_by_role("link", name="Admin site").click()
    page.get_by_role("link", name="Patterns").click()
    page.get_by_role("link", name="Add pattern").click()
    for label, text in {"Name": "Greet", "Description": "Says hello.", "Command": "echo 'hello there'"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("run/greet is written in Fossil")).to_be_visible()
    page.get_by_role("link", name="Dashboard").click()
    page.get_by_role("link", name="Patterns").click()
    page.get_by_role("button", name="Run greet").click()
    expect(page.locator("#log")).to_have_text("hello there\n")
    assert errors == []

    page.context.clear_cookies()  # the dashboard signed the admin in to Fossil too
    page.goto(f"{stack.fossil_url}/login?g=wiki%3Fname%3Drun/greet")
    page.locator("input[name=u]").fill("dev")
    page.locator("input[name=p]").fill(password("dev"))
    page.locator("input[name=in]").first.click()
    expect(page.get_by_text("Says hello.")).to_be_visible()
    expect(page.locator("pre")).to_contain_text('"hello there"')
    page.goto(f"{stack.fossil_url}/ext/ocx")
    page.get_by_role("link", name="create").click()
    page.get_by_label("pattern (required)").fill("greet")
    page.get_by_role("button", name="Call create").click()
    expect(page.locator("#answer")).to_contain_text("dev")


def test_the_reference_of_the_api_is_drawn(stack, page):
    """In a tab of its own, which Swagger UI keeps busy for seconds after its first text shows."""
    errors = errors_of(page)
    page.goto(f"{stack.url}/api/v1/docs/")
    expect(page.get_by_text("/api/v1/tools/create/").first).to_be_visible()
    assert errors == []


def test_a_project_made_in_the_admin_site_is_served_and_takes_runs(stack, admin):
    admin.post("/admin/mirror/project/add/", name="Second", password="long enough")
    with Repo(stack.data / "projects/second.fossil", create=False) as second:
        second.commit({"a": "in the second"}, sender="admin")
        run = second.shell("cat a", checkout="trunk")
        assert second.stored(wait_for(lambda: second.reports(run, "ended"))[0].fields["log"]) == b"in the second"

    def both_are_served():
        return all(fetch(f"{stack.fossil_url}/{name}/login").status_code == 200 for name in ("demo", "second"))

    wait_for(both_are_served)
