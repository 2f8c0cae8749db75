"""Chromium, on Fossil's own pages and on the dashboard."""

import re

import pytest
from playwright.sync_api import expect

from tests import bench_watchers
from tests.support import block, wait_for
from tests.support.dashboard import errors_of, new_context, sign_in
from tests.support.repo import password
from tests.support.stack import UNTIL_RELEASED, Stack


def test_a_post_in_fossils_own_forum_form_finishes_in_the_dashboard(each_fossil, repo, page, tmp_path):
    repo.pattern("test", command=["sh", "-c", f"printf '\\033[32mgreen\\033[0m <b>\\n'; {UNTIL_RELEASED}"])
    with Stack(tmp_path, repo).start() as stack:
        page.goto(f"{stack.fossil_url}/login")
        page.locator("input[name=u]").fill("dev")
        page.locator("input[name=p]").fill(password("dev"))
        page.locator("input[name=in]").first.click()
        page.goto(f"{stack.fossil_url}/forumnew")
        page.locator("input[name=title]").fill("Are the tests green?")
        page.locator("textarea[name=content]").fill("Please run them.\n\n" + block("run", pattern="test"))
        page.get_by_role("button", name="Preview").click()
        page.get_by_role("button", name="Submit").click()
        page.wait_for_url("**/forumpost/*")
        run = repo.said()[0].hash

        errors = errors_of(page)
        sign_in(page, stack)
        page.get_by_role("link", name=re.compile(f"^test .*{run[:10]}")).click()
        expect(page.locator("#state")).to_contain_text("running")
        expect(page.locator("#log")).to_have_text("green <b>\nwaiting\n")
        expect(page.locator("#log .c2")).to_have_text("green")
        stack.release(run)
        expect(page.locator("#state")).to_contain_text("succeeded")
        expect(page.locator("#log")).to_have_text("green <b>\nwaiting\nreleased\n")
        assert errors == []

        page.get_by_role("link", name="In Fossil").click()
        expect(page.get_by_text(f"Run {run[:10]} started on node local")).to_be_visible()
        expect(page.get_by_text(f"Run {run[:10]} succeeded")).to_be_visible()
        expect(page.locator("pre", has_text="released").last).to_contain_text("green <b>")


@pytest.mark.parametrize("javascript", [True, False])
def test_run_start_stop_and_run_again(stack, browser, javascript):
    stack.repo.pattern("slow", command=["sh", "-c", UNTIL_RELEASED], manual=True)
    stack.settle()
    with new_context(browser, java_script_enabled=javascript, viewport={"width": 390, "height": 800}) as context:
        page = context.new_page()
        sign_in(page, stack)
        page.get_by_role("link", name="Patterns").click()
        page.get_by_role("link", name="slow").click()
        page.get_by_label("Prompt").fill("A long word: " + "x" * 300)
        page.get_by_role("button", name="Run").click()
        expect(page.locator("#state")).to_contain_text("waits for a developer")
        run = page.url.split("/")[-2]
        page.get_by_role("button", name="Start").click()
        stack.await_output(run)
        page.get_by_role("button", name="Stop").click()
        assert stack.ended(run)["outcome"] == "stopped"
        if not javascript:
            wait_for(lambda: stack.query("SELECT 1 FROM runs_run WHERE hash = ? AND state = 'ended'", run))
            page.close()  # it may still be loading the answer to Stop
            page = context.new_page()
            page.goto(f"{stack.url}/projects/demo/runs/{run}/")
        page.get_by_role("button", name="Run again").click()
        expect(page.locator("#state")).to_contain_text("waiting")
        assert run not in page.url
        for url in (
            page.url,
            *(f"{stack.url}/projects/demo/{each}" for each in ("", "runs/", "patterns/slow/", "nodes/")),
        ):
            page.goto(url)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, url


def test_updates_take_away_no_focus_selection_or_scroll_position(stack, page):
    run = stack.repo.shell(f"seq 300; {UNTIL_RELEASED}; seq 300; echo last; sleep 900")
    stack.await_output(run)
    sign_in(page, stack)
    page.goto(f"{stack.url}/projects/demo/runs/{run}/")
    log = page.locator("#log")
    assert log.evaluate("log => log.scrollTop") > 1000
    log.evaluate(
        "log => { log.scrollTop = 100; getSelection().setBaseAndExtent(log.children[0], 0, log.children[2], 0) }"
    )
    page.locator("#stop").focus()
    stack.release(run)
    stack.repo.post("A word meanwhile", to=run)
    expect(log).to_contain_text("last")
    expect(page.get_by_text("A word meanwhile")).to_be_visible()
    expect(page.locator("#stop")).to_be_focused()
    assert log.evaluate("log => log.scrollTop") == 100
    assert page.evaluate("String(getSelection())").split() == ["1", "2"]
    page.keyboard.press("Enter")
    wait_for(lambda: stack.repo.reports(run, "ended"))


def test_in_a_real_crowd_a_log_loses_no_line_and_the_end_is_shown(stack, page):
    run = stack.repo.shell("echo waiting; n=0; until [ -e go ]; do echo $((n += 1)); sleep 0.4; done")
    stack.await_output(run)
    sign_in(page, stack)
    path = f"/projects/demo/runs/{run}/"
    cookie = "; ".join(f"{each['name']}={each['value']}" for each in page.context.cookies())
    with bench_watchers.watching(stack.port, [(f"{cookie}; watcher={n}", path) for n in range(10)]) as seen:
        page.goto(stack.url + path)
        expect(page.locator(f"#L{page.locator('#log .line').count() + 4}")).to_be_attached()
    assert {each.tab for each in seen if each.name == "log"} == set(range(10))
    stack.release(run)
    expect(page.locator("#state")).to_contain_text("succeeded")
    expect(page.locator("#log")).to_have_js_property("textContent", page.request.get(f"{page.url}log/").text())


def test_a_live_page_merges_only_the_diff_that_it_shows(stack, page):
    repo = stack.repo
    script = f"seq 2000 >long; echo one >note; ocx push first; {UNTIL_RELEASED}; echo two >note"
    repo.pattern("agent", command=["sh", "-c", script], user="agent-a")
    run = repo.ask(pattern="agent")
    stack.await_output(run)
    sign_in(page, stack)
    page.goto(f"{stack.url}/projects/demo/runs/{run}/")
    page.get_by_role("link", name="Show the changes").click()
    expect(page.locator(".diff")).to_contain_text("+2000")
    stack.release(run)
    expect(page.get_by_text("The branch has moved since this was shown.")).to_be_visible()
    expect(page.locator(".diff .plus").last).to_have_text("+one")
    page.get_by_role("link", name="Show it as it is now.").click()
    expect(page.locator(".diff .plus").last).to_have_text("+two")
    wait_for(lambda: stack.query("SELECT 1 FROM changes_change"))
    page.goto(f"{stack.url}/projects/demo/changes/ocx/{run[:10]}/")
    merge = page.get_by_role("button", name="Merge into trunk")
    expect(merge).to_be_enabled()
    branch = f"ocx/{run[:10]}"
    repo.commit({"hello.txt": "Hello\n", "note": "three\n"}, branch=branch, parent=branch)
    expect(page.get_by_text("The branch has moved since this diff was shown.")).to_be_visible()
    expect(page.locator(".diff .plus").last).to_have_text("+two")
    expect(merge).to_be_disabled()
    page.locator("#gate").evaluate("form => form.submit()")  # as a press just before the update would
    expect(page.get_by_text("Nothing was changed.")).to_be_visible()
    expect(page.locator(".diff .plus").last).to_have_text("+three")
    merge.click()
    expect(page.locator("#state")).to_contain_text("Merged into trunk")
    assert repo.tree(repo.tip())["note"][1] == b"three\n"


def test_a_person_watches_an_agents_steps_and_replies_to_it(stack, page):
    events = """echo '{"tool": "look", "id": "1"}'; echo '{"id": "1", "result": "Seen"}'"""
    script = f"""{events}; {UNTIL_RELEASED}; echo '{{"say": "All done."}}'"""
    steps = [{"said": "say"}, {"tool": "tool", "id": "id"}, {"result": "result", "id": "id"}]
    stack.repo.pattern("watched", command=["sh", "-c", script], user="agent-a", mention=True, answer={"steps": steps})
    run = stack.repo.ask(pattern="watched")
    stack.await_output(run)
    sign_in(page, stack)
    page.goto(f"{stack.url}/projects/demo/runs/{run}/")
    page.locator("#steps summary", has_text="look").click()
    expect(page.get_by_role("button", name="Reply to watched")).to_be_hidden()
    stack.release(run)
    expect(page.locator("#steps .said")).to_have_text("All done.")
    expect(page.locator("#steps").get_by_text("Seen")).to_be_visible()
    expect(page.locator("#log")).to_be_hidden()
    page.get_by_role("link", name="Raw log").click()
    expect(page.locator("#log")).to_be_visible()
    page.get_by_role("textbox", name="Reply").fill("Go on")
    page.get_by_role("button", name="Reply to watched").click()
    expect(page.locator("#prompt")).to_have_text("Go on")
    expect(page.locator("#state")).to_contain_text("succeeded")  # its branch has the file that releases it
