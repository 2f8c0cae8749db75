import io
import re
from html import unescape

import pytest
from django.test import Client

from nodes import wire
from runs import log_html
from runs.models import Run
from tests.support import as_read, block
from tests.support.repo import Repo

RUNS = "/projects/demo/runs/"
HOSTILE = "<script>alert(1)</script>[x](javascript:alert(1))"


@pytest.fixture(autouse=True)
def _pattern(repo, server):
    repo.pattern("test", command=["true"], ask=["developers", "outsider"])
    server.sync()


def text(response):
    assert response.status_code == 200
    return response.content.decode()


def listed(response):
    return re.findall(rf'href="{RUNS}([0-9a-f]{{64}})/"', text(response))


def test_run_posts_in_the_persons_name_even_without_forum_rights(repo, server):
    response = server.browser("outsider").post(
        f"{RUNS}new/", {"pattern": "test", "prompt": " a\r\nb ", "checkout": " "}
    )
    (post,) = repo.said()
    assert response.url == f"{RUNS}{post.hash}/"
    assert post.sender == "outsider"
    assert post.fields == {"ocx": 1, "kind": "run", "pattern": "test", "prompt": "a\nb"}


@pytest.mark.parametrize(
    "write",
    [
        lambda repo: f"runs/{repo.ask(pattern='test')}/",
        lambda repo: repo.pattern("new", command=["true"]) and "patterns/new/",
        lambda repo: f"checkins/{repo.commit({'a': 'one'})}/",
        lambda repo: repo.app("site") and "apps/site/",
    ],
    ids=["run", "pattern", "check-in", "app"],
)
def test_a_page_opens_as_soon_as_fossil_has_what_it_shows(repo, server, write):
    browser = server.browser("dev")
    assert browser.get(f"/projects/demo/{write(repo)}").status_code == 200
    assert browser.get(f"{RUNS}{'0' * 64}/").status_code == 404


def test_a_request_that_would_be_refused_is_not_written_and_keeps_what_was_typed(repo, server):
    denied = server.browser("member").post(f"{RUNS}new/", {"pattern": "test", "prompt": "My long prompt"})
    large = server.browser("dev").post(f"{RUNS}new/", {"pattern": "test", "prompt": "x" * 300_000})
    assert denied.status_code == 403
    assert b"My long prompt" in denied.content
    assert large.status_code == 400
    assert b"256 KiB" in large.content
    assert repo.said() == []


def test_start_stop_and_run_again(repo, server):
    run = server.run(repo.ask(pattern="test", manual=True, prompt="Go")).hash
    dev, member = server.browser("dev"), server.browser("member")
    assert re.findall(r'<button id="(\w+)"', text(dev.get(f"{RUNS}{run[:8].upper()}/"))) == ["start", "stop"]
    assert re.findall(r'<button id="(\w+)"', text(member.get(f"{RUNS}{run}/"))) == []
    assert {member.post(f"{RUNS}{run}/{verb}/").status_code for verb in ("start", "stop", "again")} == {403}
    dev.post(f"{RUNS}{run}/start/")
    assert server.run(run).offered
    dev.post(f"{RUNS}{run}/stop/")
    assert "needs no stop" in text(dev.post(f"{RUNS}{run}/stop/", follow=True))
    again = Run.objects.get(hash=dev.post(f"{RUNS}{run}/again/").url.split("/")[-2])
    assert server.run(run).outcome == "stopped"
    assert again.state == "waiting"
    assert again.thread == run
    assert again.prompt == "Go"


def test_a_form_from_another_site_changes_nothing(repo, server):
    client = Client(enforce_csrf_checks=True)
    client.cookies = server.browser("dev").cookies
    assert client.post(f"{RUNS}new/", {"pattern": "test"}).status_code == 403
    assert repo.said() == []


@pytest.mark.parametrize(
    ("capabilities", "pages"), [("h", [404] * 4), ("ro", [404] * 4), ("2", [200, 403, 403, 403]), ("2o", [200] * 4)]
)
def test_a_reader_sees_what_fossil_would_show(repo, server, capabilities, pages):
    run = repo.ask(pattern="test")
    server.carry_out(files={"report.html": b"<p>"})
    browser = server.browser("member")
    repo.grant("member", capabilities)
    assert [browser.get(f"{RUNS}{run}/{page}").status_code for page in ("", "log/", "log/part/", "files/0/")] == pages
    for url in (RUNS, "/"):
        assert (run in listed(browser.get(url))) == (pages[0] == 200)


def test_askers_see_their_own_run_but_not_its_thread(repo, server):
    run = repo.post(block("run", pattern="test"), "outsider", to=repo.post("Confidential"))
    server.carry_out(log=b"their output")
    page = text(server.browser("outsider").get(f"{RUNS}{run}/"))
    assert "their output" in page
    assert "Confidential" not in page


def test_a_project_without_an_account_is_not_shown(server, tmp_path):
    with Repo(tmp_path / "second.fossil") as second:
        server.attach(second)
        second.grant("dev", "")
        dev, admin = server.browser("dev"), server.browser("admin")
        assert [each.get("/projects/second/").status_code for each in (dev, admin)] == [404, 200]
        assert ["second" in text(each.get("/")) for each in (dev, admin)] == [False, True]


def test_filters_and_pages(repo, server):
    refused = repo.ask("dev2", pattern="absent")
    repo.push("dev", *(repo.draft(block("run", pattern="test")) for _ in range(35)))
    server.sync()
    dev = server.browser("dev")
    for query in ("status=Refused", "pattern=%20ABSENT", "asker=Dev2"):
        assert listed(dev.get(f"{RUNS}?{query}")) == [refused]
    first = dev.get(f"{RUNS}?status=waiting")
    second = dev.get(RUNS + unescape(re.search(r'id="older"[^>]*href="([^"]+)', text(first))[1]))
    back = dev.get(RUNS + unescape(re.search(r'id="newer"[^>]*href="([^"]+)', text(second))[1]))
    assert len(listed(first)) == 30
    assert len({*listed(first), *listed(second)}) == 35
    assert listed(back) == listed(first)
    assert "was left out" in text(dev.get(f"{RUNS}?before=soon&pattern=%00"))


def test_the_overview_shows_what_needs_a_person(repo, server):
    def needed():
        server.sync()
        return re.findall(r'id="needed-(\w+)"', text(server.browser("dev").get("/")))

    failed = repo.ask(pattern="test")
    server.carry_out(outcome="failed")
    manual = repo.shell("true", manual=True)
    assert needed() == [failed[:10], manual[:10]]
    repo.ask(pattern="test")
    server.carry_out()
    assert needed() == [manual[:10]]


def test_users_text_stays_text_on_every_page(repo, server):
    repo.wiki(f"run/{HOSTILE}", f"{HOSTILE}\n\n" + block("pattern", command=[HOSTILE], keep=[HOSTILE]))
    repo.wiki("node/local", block("node", labels=[HOSTILE]))
    run = repo.post(f"{HOSTILE}\n\n" + block("run", pattern=HOSTILE, prompt=HOSTILE), title=HOSTILE)
    server.carry_out(outcome="failed", note=HOSTILE, log=HOSTILE.encode(), files={'a\r\n"b.html': HOSTILE.encode()})
    dev = server.browser("dev")
    patterns = "/projects/demo/patterns/"
    for url in ("/", RUNS, f"{RUNS}{run}/", patterns, f"{patterns}{HOSTILE}/", "/projects/demo/nodes/"):
        response = dev.get(url)
        assert "&lt;script&gt;" in text(response)
        assert not re.search(r'<script>|href="javascript', text(response))
        assert "default-src 'none'" in response["Content-Security-Policy"]
    kept = dev.get(f"{RUNS}{run}/files/0/")
    assert kept["Content-Type"] == "application/octet-stream"
    assert kept["Content-Disposition"][:10] == "attachment"


def test_a_stream_gets_only_what_changed(repo, server):
    run = repo.ask(pattern="test")
    lease_id, dev = server.begin(), server.browser("dev")
    version = re.search(r'data-version="(\w+)"', text(dev.get(f"{RUNS}{run}/")))[1]
    headers = {"HX-Request": "true", "X-Version": version}
    assert dev.get(f"{RUNS}{run}/", headers=headers).status_code == 204
    server.node.finish(lease_id)
    assert "succeeded" in text(dev.get(f"{RUNS}{run}/", headers=headers))


def test_a_shunned_log_is_not_shown(repo, server):
    run = repo.ask(pattern="test")
    lease_id = server.begin()
    server.node.call("log", wire.Output(lease_id=lease_id, offset=0, data=b"leak\n" * 300_000))
    server.node.finish(lease_id, log=b"leak\n")
    dev = server.browser("dev")
    assert len(dev.get(f"{RUNS}{run}/log/").getvalue()) == 1_500_000
    repo.shun(server.run(run).ended["log"])
    assert "This output was shunned" in text(dev.get(f"{RUNS}{run}/"))
    for path in ("log/", "log/part/", "log/part/?find=leak"):
        assert dev.get(f"{RUNS}{run}/{path}").status_code == 400


def test_a_patterns_page_shows_edits_that_are_not_in_force(repo, server):
    repo.pattern("test", "dev", command=["theirs"])
    repo.pattern("broken", commands=["true"])
    server.sync()
    dev = server.browser("dev")
    page = text(dev.get("/projects/demo/patterns/Test/"))
    assert "An edit by dev" in as_read(page)
    assert "theirs" not in page
    assert "unknown key" in text(dev.get("/projects/demo/patterns/broken/"))
    assert server.browser("outsider").get("/projects/demo/patterns/broken/").status_code == 404


def test_one_endless_line_is_shown_within_bounds():
    part = log_html.read(io.BytesIO(b"x" * 5_000_000), 0, log_html.Style())
    assert len(part.lines) == 64 << 10
    assert part.skipped == 5_000_000 - (64 << 10)


def test_a_title_shows_that_its_command_is_cut(repo, server):
    assert server.run(repo.shell("echo " + "a" * 100)).title.endswith("aaa…")
