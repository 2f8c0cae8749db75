"""Chromium, on the review page."""

from playwright.sync_api import expect

from tests.support import wait_for
from tests.support.dashboard import errors_of, fetch, new_context, sign_in
from tests.support.programs import CGI
from tests.support.repo import password
from tests.support.stack import UNTIL_RELEASED


def frame(page, title):
    return page.frame_locator(f"iframe[title={title}]").locator("body")


def test_an_app_is_defined_staged_accepted_and_rolled_back_in_the_browser(stack, admin, browser, page):
    repo = stack.repo
    repo.pattern("test", command=["true"])
    stack.settle()
    errors = errors_of(page, ["404"])
    sign_in(page, stack, "admin")
    page.get_by_role("link", name="Apps").click()
    page.get_by_role("link", name="Define an app").click()
    page.get_by_label("Kind").select_option("Service")
    page.get_by_label("Command", exact=True).fill("left over from another kind")
    page.get_by_label("Kind").select_option("Static site")
    expect(page.get_by_label("Command", exact=True)).to_be_hidden()
    expect(page.get_by_text("What its program gets")).to_be_hidden()
    build = f"mkdir out && cp page out/index.html\n{UNTIL_RELEASED}"
    for label, text in {"Name": "Shop", "Build command": build, "Folder to release": "out", "Checks": "test"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Save").click()

    def stage(text):
        repo.commit({"page": text})
        page.get_by_role("button", name="Stage").click()
        expect(page.locator("#log")).to_contain_text("waiting")
        stack.release(next(each.hash for each in reversed(repo.said()) if "archive" in each.fields))
        expect(frame(page, "Preview")).to_have_text(text)
        expect(page.get_by_role("button", name="Accept")).to_be_enabled()

    def served():
        with page.context.new_page() as tab:
            tab.goto(admin.url("shop"))
            return tab.locator("body").inner_text()

    stage("first")
    assert "No release is accepted" in served()
    page.get_by_role("button", name="Accept").click()
    expect(frame(page, "Current")).to_have_text("first")
    assert served() == "first"

    stage("second")
    expect(frame(page, "Current")).to_have_text("first")
    expect(page.locator(".diff .minus")).to_have_text("-first" + "no line break")
    expect(page.locator(".files")).to_contain_text("changedindex.html")
    page.get_by_text("Narrow").click()
    assert frame(page, "Preview").evaluate("() => innerWidth") == 390
    with new_context(browser, viewport={"width": 390, "height": 800}) as context:
        other = context.new_page()
        sign_in(other, stack, "admin")
        other.get_by_role("link", name="shop").click()
        expect(frame(other, "Preview")).to_have_text("second")
        assert other.evaluate("document.documentElement.scrollWidth") <= 390
        offer = other.locator("#offer .release").inner_text()

        stage("third")
        expect(other.get_by_text("A newer release is staged")).to_be_visible()
        page.get_by_role("button", name="Accept").click()
        expect(frame(page, "Current")).to_have_text("third")
        expect(other.get_by_text("What is served has changed")).to_be_visible()
        expect(other.locator("#offer .release")).to_have_text(offer)
        other.get_by_role("button", name="Accept").click()
        expect(other.locator("#state")).to_contain_text("declined")
    assert served() == "third"

    page.locator("#served").get_by_role("link", name="Roll back").click()
    assert served() == "third"
    page.get_by_label("Reason").fill("The prices are wrong.")
    page.get_by_role("button", name="Roll back").click()
    expect(frame(page, "Current")).to_have_text("first")
    expect(page.locator(".history-row", has_text="Rolled back").locator(".button")).to_have_text("Serve again…")
    expect(page.locator(".history-row", has_text="Served again by admin")).to_contain_text("The prices are wrong.")
    assert served() == "first"
    assert errors == []
    asked = [each.sender for each in repo.said() if each.fields.get("kind") in ("accept", "rollback")]
    assert asked == ["admin"] * 4


def test_another_branch_is_accepted_only_by_name_and_a_release_is_rejected(stack, admin, page):
    stack.repo.app("branched")
    admin.ship("branched", {"index.html": "main"})
    admin.stage("branched", {"index.html": "blue"}, branch="blue", comment="Paint it blue")
    admin.stage("branched", {"index.html": "red"}, branch="red", comment="Paint it red")
    sign_in(page, stack, "admin")
    page.goto(stack.url + admin.path("branched"))
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)

    page.locator(".branches").get_by_role("link", name="Paint it red").click()
    page.get_by_role("link", name="Reject").click()
    page.get_by_label("Reason").fill("Too loud.")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator(".history-row", has_text="Rejected by admin")).to_contain_text("Too loud.")

    page.locator(".branches").get_by_role("link", name="Paint it blue").click()
    with page.context.new_page() as other:
        other.goto(page.url)
        expect(frame(other, "Preview")).to_have_text("blue")
        page.get_by_role("button", name="Accept").click()
        expect(page.get_by_role("heading", name="Serve the branch blue")).to_be_visible()
        assert fetch(admin.url("branched")).text == "main"
        page.get_by_role("button", name="Accept blue").click()
        expect(frame(page, "Current")).to_have_text("blue")
        other.bring_to_front()
        expect(frame(other, "Current")).to_have_text("blue")
        expect(other.locator("#candidate")).to_have_count(0)


def test_a_private_preview_shows_in_its_frame_and_gets_no_cookie(stack, admin, page):
    script = "<p id=cookies></p><script>cookies.textContent = `[${document.cookie}]`</script>"
    stack.repo.app("secret", private=True)
    admin.stage("secret", {"index.html": script})
    stack.repo.app("echo", serve="cgi", command=["./app.cgi"], private=True)
    admin.ship("echo", {"app.cgi": CGI.replace("application/octet-stream", "text/plain")}, modes={"app.cgi": "x"})

    page.goto(f"{stack.fossil_url}/login")
    page.locator("input[name=u]").fill("dev")
    page.locator("input[name=p]").fill(password("dev"))
    page.locator("input[name=in]").first.click()
    wait_for(lambda: page.context.cookies())
    page.goto(admin.url("echo") + "/deep")
    page.get_by_label("Login").fill("dev")
    page.get_by_label("Password").fill(password("dev"))
    page.keyboard.press("Enter")
    expect(page.locator("body")).to_contain_text("PATH_INFO=/deep")
    assert "COOKIE" not in page.content()

    page.goto(stack.url + admin.path("secret"))
    expect(frame(page, "Preview")).to_have_text("[]", use_inner_text=True)
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)
