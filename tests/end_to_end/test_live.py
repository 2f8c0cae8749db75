"""Live pages and the log viewer in Chromium, and the stream behind them."""

import socket
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.bench_watchers import stream_of
from tests.support import wait_for
from tests.support.dashboard import Dashboard, sign_in
from tests.support.repo import CAST, password
from tests.support.stack import UNTIL_RELEASED

RUNS = "/projects/demo/runs/"


def watch(page, stack, script, login="dev"):
    run = stack.repo.shell(script)
    stack.await_output(run)
    sign_in(page, stack, login)
    page.goto(f"{stack.url}{RUNS}{run}/")
    return run


def write(stack, run, name):
    (workspace,) = stack.scratch.glob(f"*/{stack.claim_of(run)}/src")
    (workspace / name).touch()


@contextmanager
def stream(person, address):
    """Its events, each as its name and its data."""

    def events(lines):
        for line in lines:
            yield line.removeprefix("event: "), "\n".join(each[6:] for each in iter(lines.__next__, ""))

    with person.http.stream("GET", address) as response:
        yield events(response.iter_lines())


def until(events, name, text=""):
    """Only an event can have brought it: the server's own second look comes after four signs of life."""
    quiet = 0
    for found, data in events:
        if found == name and text in data:
            return data
        quiet += found == "alive"
        assert quiet < 4, f"No {name} with {text}"
    raise AssertionError(f"The stream ended before a {name} with {text}")


def test_a_run_ends_under_a_selection_and_typed_text_and_no_page_polls(stack, page):
    run = watch(page, stack, UNTIL_RELEASED)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.get_by_role("textbox", name="Reply").fill("Half a thou")
    page.locator(".prompt code").evaluate("code => getSelection().selectAllChildren(code)")
    stack.release(run)
    expect(page.locator("#state")).to_contain_text("succeeded")
    expect(page.locator("#log")).to_contain_text("released")
    stack.repo.post("After the end", to=run)
    expect(page.get_by_text("After the end")).to_be_visible()
    assert "echo waiting" in page.evaluate("String(getSelection())")
    expect(page.get_by_role("textbox", name="Reply")).to_have_value("Half a thou")
    assert [each for each in requests if "/projects/" in each] == []


def test_a_sign_in_that_ends_leads_back_to_the_run(stack, page):
    run = watch(page, stack, UNTIL_RELEASED)
    other = page.context.new_page()
    other.goto(stack.url)
    other.get_by_role("button", name="Sign out").click()
    page.bring_to_front()
    page.get_by_label("Login").fill("dev")
    page.get_by_label("Password").fill(password("dev"))
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{stack.url}{RUNS}{run}/")
    stack.release(run)


def test_a_page_catches_up_after_redis_or_the_web_process_was_down(stack, page):
    steps = "; ".join(f"until [ -e {name} ]; do sleep 0.05; done; echo {name}" for name in ("one", "two", "three"))
    run = watch(page, stack, f"echo waiting; {steps}")
    with stack.without("redis"):
        write(stack, run, "one")
        expect(page.locator("#log")).to_contain_text("one")
    with stack.without("web"):
        write(stack, run, "two")
        stack.repo.post("While it was down", to=run)
        expect(page.locator("#offline")).to_be_visible()
    expect(page.get_by_text("While it was down")).to_be_visible()
    expect(page.locator("#offline")).to_be_hidden()
    write(stack, run, "three")
    expect(page.locator("#state")).to_contain_text("succeeded")
    expect(page.locator("#log")).to_have_js_property("textContent", "waiting\none\ntwo\nthree\n")


def test_many_windows_leave_the_browser_a_connection(stack, page):
    sign_in(page, stack)
    for _ in range(7):
        last = page.context.new_page()
        with last.expect_response(lambda response: "/live/?" in response.url):
            last.goto(stack.url + RUNS)
    expect(page.locator("#live-paused")).to_be_visible()
    run = stack.repo.shell("true")
    expect(last.get_by_text(run[:10])).to_be_visible()
    page.locator("#live-paused").click()
    expect(page.get_by_text(run[:10])).to_be_visible()


def test_the_whole_log_is_reached_by_scrolling_searching_and_links(stack, page):
    run = watch(page, stack, f"echo 'FAIL: the first'; seq 2 5600; {UNTIL_RELEASED}")
    log, marked = page.locator("#log"), page.locator("#log .marked")
    log.evaluate("log => log.scrollIntoView()")
    expect(page.locator("#L5601")).to_be_in_viewport()
    page.get_by_role("button", name="First error").click()
    expect(marked).to_have_text("FAIL: the first")
    expect(marked).to_be_in_viewport()
    stack.release(run)
    expect(page.locator("#state")).to_contain_text("succeeded")
    expect(marked).to_be_in_viewport()

    def scroll_until(line, pixels):
        script = f"log => (log.scrollTop += {pixels}, !!document.getElementById('L{line}'))"
        wait_for(lambda: log.evaluate(script), f"line {line}", 120)
        shown = log.locator(".line").evaluate_all("rows => rows.map(row => +row.id.slice(1))")
        assert shown == list(range(shown[0], shown[-1] + 1))
        assert len(shown) < 5000

    scroll_until(5602, 4000)
    scroll_until(1, -4000)
    page.get_by_label("Search the log").fill("777")
    for line in ("777", "1777"):
        page.keyboard.press("Enter")
        expect(marked).to_have_text(line)
    expect(page.locator("#log-found")).to_have_text("2 of 5")
    page.locator("#L1780 a").click()
    page.reload()
    expect(marked).to_have_text("1780")
    expect(marked).to_be_in_viewport()
    expect(marked.locator("time")).to_be_visible()
    log.press("End")
    expect(page.locator("#L5602")).to_be_in_viewport()


def test_a_stream_tells_nothing_more_once_a_right_is_gone(stack):
    run = stack.repo.shell(UNTIL_RELEASED)
    stack.await_output(run)
    with Dashboard(stack, "dev2") as person:
        address = stream_of(person.http.get(f"{RUNS}{run}/").text)
        with stream(person, address) as events:
            until(events, "log")
            stack.repo.post("No secret", to=run)
            until(events, "posts", "No secret")
            stack.repo.grant("dev2", "h")
            stack.repo.post("A secret", to=run)
            stack.release(run)
            rest = str(list(events))
        assert "A secret" not in rest
        assert 'id="L2"' not in rest
        with stream(person, address) as events:
            assert list(events) == [("leave", "")]
    stack.repo.grant("dev2", CAST["dev2"])


def test_what_makes_no_artifact_is_pushed_too(stack, admin):
    def opened(path):
        return stream(admin, stream_of(admin.http.get(path).text))

    script = "while echo tick $((n += 1)); do sleep 0.2; done"
    serve = 'exec python3 -m http.server "$PORT"'
    stack.repo.app("talker", serve="service", command=["sh", "-c", f"({script}) & {serve}"])
    release = admin.ship("talker", {"index.html": "Hello"})
    with opened(admin.path("talker", f"releases/{release}/log/")) as events:
        assert until(events, "page", "tick") != until(events, "page", "tick")
    with opened("/projects/demo/apps/") as events:
        until(events, "ready")
        with stack.without("apps"):
            until(events, "page", "The app host does not answer")
    with opened("/projects/demo/nodes/") as events:
        until(events, "ready")
        with stack.without("node"):
            until(events, "page", "offline")


def test_wait_prints_each_line_as_it_comes_and_names_a_blocked_host(stack):
    connect = "python3 -c \"import socket; socket.gethostbyname('blocked.test')\" 2>/dev/null"
    stack.repo.pattern(
        "reach", command=["sh", "-c", f"{UNTIL_RELEASED}; {connect}"], limits={"network": ["other.test"]}
    )
    stack.settle()
    token = stack.ocx("token", "dev").stdout.split()[0]
    for env in ({}, {"OCX_URL": stack.url, "OCX_TOKEN": token}):
        command, pipes = (
            [stack.program, "create", "reach", "--wait"],
            dict.fromkeys(("stdout", "stderr"), subprocess.PIPE),
        )
        with subprocess.Popen(command, env=stack.env | env, text=True, cwd=stack.folder, **pipes) as process:
            assert process.stdout.readline() == "waiting\n"
            ((run,),) = stack.query("SELECT hash FROM runs_run WHERE pattern = 'reach' AND state = 'running'")
            stack.release(run)
            assert process.stdout.read().startswith("released\n")
            assert "Blocked hosts: blocked.test." in process.stderr.read()


def test_a_request_that_breaks_off_or_is_no_stream_does_no_harm(stack, admin):
    token = stack.ocx("token", "dev").stdout.split()[0]
    head = f"POST /api/v1/tools/create/ HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(next(stack.scratch.glob("*/web.sock"))))
        connection.sendall(f'{head}Content-Length: 900\r\n\r\n{{"pattern": "half"}}'.encode())
    for query in ("", "page=/nowhere/", "page=/live/", "page=/static/ocx.css", "page=%00%ff", "page=/&log=/"):
        with stream(admin, f"/live/?{query}") as events:
            assert next(events, ("leave",))[0] in ("leave", "page")
    stack.settle()
    assert stack.query("SELECT 1 FROM runs_run WHERE pattern = 'half'") == []
    assert "Traceback" not in stack.output.rpartition("Ctrl-C")[2]


def test_a_builds_log_is_live_on_its_stages_page(stack, page):
    stack.repo.app("built", build_command=f"{UNTIL_RELEASED}; false")
    request = stack.repo.stage("built")
    ((run,),) = wait_for(lambda: stack.query("SELECT hash FROM runs_run WHERE cause = ?", request))
    stack.await_output(run)
    sign_in(page, stack)
    page.goto(f"{stack.url}/projects/demo/apps/built/requests/{request}/")
    expect(page.locator("#log")).to_have_text("waiting")
    stack.release(run)
    expect(page.locator("#log")).to_contain_text("released")
