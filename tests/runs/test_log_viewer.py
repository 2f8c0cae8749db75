"""A log in parts, its search, its times, and who is fed it."""

import html
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodes import wire
from ocxlib import paths
from ocxlib.protocol import output
from runs import feeds, log_lines, logs
from runs.log_times import Times
from runs.viewers import VIEWER

NO_TIMES = Times([], [])
NOON = 1_800_014_400


def printed(rows):
    return html.unescape(re.sub(r"<[^>]*>", "", "".join(re.findall(r"<samp>(.*?)</samp>", rows, re.DOTALL))))


def numbers(rows):
    return list(map(int, re.findall(r'id="L(\d+)"', rows)))


def clock(rows):
    return re.findall(r'<time [^>]*data-text="([\d:]+)"', rows)


@pytest.fixture
def running(repo, server):
    repo.pattern("test", command=["true"])
    repo.ask(pattern="test")
    return server.begin()


def part_url(lease_id):
    return f"/projects/demo/runs/{lease_id.run}/log/part/"


def send(server, lease_id, offset, data):
    assert server.node.call("log", wire.Output(lease_id=lease_id, offset=offset, data=data)).status_code == 200


_STRETCHES = st.tuples(st.sampled_from(["\n", "a <b>\n", "é€😀", "x"]), st.sampled_from([1, 2, 399, 401, 20_000]))


@settings(max_examples=40)
@given(st.lists(_STRETCHES.filter(lambda each: "\n" not in each[0] or each[1] < 500), max_size=5))
def test_the_parts_of_a_log_add_up_to_it_in_either_direction(stretches):
    text = "".join(piece * count for piece, count in stretches)
    log = io.BytesIO(text.encode())
    forward, backward = [log_lines.after(log, NO_TIMES, 0)], [log_lines.before(log, NO_TIMES)]
    while not forward[-1].is_last:
        forward.append(log_lines.after(log, NO_TIMES, forward[-1].end))
    while backward[0].start:
        backward.insert(0, log_lines.before(log, NO_TIMES, backward[0].start))
    for parts in (forward, backward):
        rows = "".join(each.rows for each in parts)
        assert printed(rows) == text
        assert numbers(rows) == list(range(1, len(text.splitlines()) + 1))
        assert max(len(numbers(each.rows)) for each in parts) <= log_lines.LINES


def test_lines_are_found_by_number_while_a_large_log_grows(tmp_path):
    path = tmp_path / "log"
    for first in (1, 300_001):
        with path.open("a") as file:
            file.writelines(f"{number:07}\n" for number in range(first, first + 300_000))
        with path.open("rb") as log:
            for line in (1, 2, 131_072, 131_073, 131_074, first + 299_999):  # 131,072 lines fill a block
                assert log_lines.offset_of(log, line) == 8 * (line - 1)
                assert log_lines.line_at(log, 8 * line - 1) == line
            assert log_lines.offset_of(log, 10**18) == path.stat().st_size


def test_a_colour_lasts_into_the_next_part_and_an_unfinished_line_comes_again():
    log = io.BytesIO(b"\x1b[1;31mred\n\x1b[2Kstill <red>\x1b[0m \x1b[38;5;2mgreen\x1b[m\n10%\r50%")
    part = log_lines.after(log, NO_TIMES, 11)
    assert '<span class="c1 bold">still &lt;red&gt;</span> <span class="c2">green</span>\n' in part.rows
    assert printed(log_lines.after(log, NO_TIMES, part.end).rows) == "50%"


@pytest.mark.parametrize(
    "line",
    [
        "main.c:3:5: error: expected ';'",
        "error[E0308]: mismatched types",
        "a.ts(1,1): error TS2304: Cannot find name",
        "\x1b[31mFAILED\x1b[0m tests/test_a.py::test_b",
        "--- FAIL: TestSum (0.00s)",
        "Traceback (most recent call last):",
        "ValueError: bad",
        "npm ERR! code 1",
        "not ok 3 - adds",
        "sh: 1: pytest: not found\r",
        "make: *** [Makefile:2: all] Error 1",
        "thread 'main' panicked at src/main.rs:2:5:",
        "==> Step 2 exited with 1 after 0.10 s",
    ],
)
def test_an_error_is_told_from_lines_that_only_mention_one(line):
    harmless = (
        "0 errors, 0 failed\ntest_error_page PASSED\ncc -Werror errors.c\n==> Step 1 exited with 0 after 0.10 s\n"
    )
    assert log_lines.errors(io.BytesIO(f"{harmless}{line}\n{harmless}".encode()), 0) == [5]


def test_a_failure_on_the_first_of_many_lines_is_in_reach_of_the_page(server, running):
    server.node.finish(running, "failed", log=b"FAIL: the first\n" + b"fine\n" * 1499)
    dev = server.browser("dev")
    assert numbers(dev.get(f"/projects/demo/runs/{running.run}/").text)[-1] == 1500
    assert dev.get(part_url(running), {"errors": 1}).json() == {"lines": [1], "more": False}
    assert printed(dev.get(part_url(running), {"line": 1}).text).startswith("FAIL: the first\n")
    assert numbers(dev.get(part_url(running), {"line": 9999}).text)[-1] == 1500


def test_a_search_takes_words_as_they_are_and_reaches_every_match(server, running):
    send(server, running, 0, "a.c\nabc\nSTRA\x1b[1mßE\n".encode() + b"many\n" * 1200)
    dev = server.browser("dev")

    def find(words, **more):
        return dev.get(part_url(running), {"find": words, **more})

    assert find("a.c").json()["lines"] == [1]
    assert find("straße").json()["lines"] == [3]
    assert find("[1m").json()["lines"] == []
    assert find("many").json() == {"lines": list(range(4, 1004)), "more": True}
    assert find("many", line=1003).json() == {"lines": list(range(1004, 1204)), "more": False}
    assert find("").status_code == 400
    assert "500 characters" in find("x" * 501).text


@pytest.mark.parametrize("middle", [0, output.LOG_BYTES // 4], ids=["whole", "cut"])
def test_times_outlast_the_servers_copy_and_the_database(server, running, monkeypatch, middle):
    whole = b""
    for second, data in ((0, b"first\n"), (5, b"second\n" + b"middle\n" * middle), (9, b"third\n")):
        with monkeypatch.context() as patched:
            patched.setattr(logs, "time", type("Clock", (), {"time": lambda second=second: NOON + second}))
            send(server, running, len(whole), data)
        whole += data
    dev = server.browser("dev")

    def ends():
        return clock(dev.get(part_url(running), {"line": 1}).text)[:2] + clock(dev.get(part_url(running)).text)[-1:]

    assert ends() == ["12:00:00", "12:00:05", "12:00:09"]
    server.node.finish(running, log=output.clip(io.BytesIO(whole)), seconds=9.0)
    assert dev.get(f"/projects/demo/runs/{running.run}/log/").getvalue() == whole
    for path in paths.inside("logs").glob(f"*/{running.run}.*"):
        path.unlink()
    server.lose_database()
    assert ends() == ["12:00:00", "12:00:05", "12:00:09"]


def test_a_brief_run_has_times_without_a_file_for_them(server, running):
    server.node.finish(running, seconds=0.2)
    run = server.run(running.run)
    assert "times" not in run.ended
    assert clock(server.browser("dev").get(part_url(running)).text) == [f"{run.ended_at:%H:%M:%S}"]


@pytest.mark.parametrize("loss", ["capability", "password", "sign-in"])
def test_a_viewer_is_fed_only_while_its_rights_last(repo, server, running, loss):
    browsers = [server.browser("dev2"), server.browser("admin")]
    viewers = [each.get(part_url(running), **{VIEWER: None}).wsgi_request.META[VIEWER] for each in browsers]
    send(server, running, 0, b"one\ntw")
    assert list(map(printed, feeds.news(feeds.LOG, viewers[0].run, viewers))) == ["one\ntw", "one\ntw"]
    assert feeds.news(feeds.LOG, viewers[0].run, viewers) == ["", ""]
    if loss == "sign-in":
        browsers[0].post("/sign-out/")
    else:
        repo.sql(f"UPDATE user SET {'cap' if loss == 'capability' else 'pw'} = '2' WHERE login = 'dev2'")
    send(server, running, 6, b"o\n")
    refused, told = feeds.news(feeds.LOG, viewers[0].run, viewers)
    assert refused is None
    assert printed(told) == "two\n"


def test_posts_are_fed_only_to_those_who_may_read_the_thread_now(repo, server, running):
    def viewer(login):
        response = server.browser(login).get(f"/projects/demo/runs/{running.run}/", **{VIEWER: None})
        return response.wsgi_request.META[VIEWER]

    viewers = [viewer("dev2"), viewer("member")]
    assert viewer("outsider") is None
    repo.post("First", to=running.run)
    server.sync()
    assert ["First" in each for each in feeds.news(feeds.POSTS, viewers[0].run, viewers)] == [True, True]
    repo.grant("dev2", "h")
    repo.post("Second", to=running.run)
    server.sync()
    refused, told = feeds.news(feeds.POSTS, viewers[0].run, viewers)
    assert refused is None
    assert "Second" in told


def test_the_last_part_of_a_log_names_the_blocked_hosts(server, running):
    server.node.finish(running, "failed", blocked=["example.org", "example.org:443", "example.net"])
    assert server.api("dev").call("log", run=running.run)["blocked"] == ["example.org:443", "example.net"]
