"""What open tabs see and cost. Each holds the stream that its page would, and all share a process of their own."""

import asyncio
import html
import multiprocessing
import random
import re
import time
from contextlib import contextmanager
from statistics import median, quantiles
from typing import NamedTuple
from urllib.parse import urlencode

import aiohttp

from ocxlib.fossil import administration
from tests.support import wait_for
from tests.support.dashboard import Dashboard
from tests.support.repo import CAST, password

_PEOPLE, _THREADS, _REPLIES, _REPLIES_TO_ALL = 50, 10, 40, 20
_TARGET_MS, _TARGET_PERCENT = 250, 3
_SETTLING_SECONDS, _IDLE_SECONDS = 60, 45
"""Idle tabs cost most once they are a minute old, when the server begins to look at them again."""
_PRINTING = "until [ -e go ]; do date +at=%s.%N; sleep 0.13; done"
_STAMPS = {"log": re.compile(r"at=(\d+\.\d+)")} | dict.fromkeys(("page", "posts"), re.compile(r"posted=(\d+\.\d+)"))


class Event(NamedTuple):
    tab: int
    name: str
    at: float
    delays: list[float]
    """Of each time in it that this tab had not seen."""


@contextmanager
def watching(port, tabs):
    """`tabs` are cookies, each with a page's path. Afterwards the list that it gives has their events."""
    context, seen = multiprocessing.get_context("spawn"), []
    ours, theirs = context.Pipe()
    process = context.Process(target=_watch, args=(port, tabs, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield seen
    finally:
        ours.send("over")
        seen += ours.recv()
        process.join()


def stream_of(page):
    """The address that a page's script would open."""
    found = dict(re.findall(r'data-(stream|page|version|url|end)="([^"]*)"', page)[::-1])
    query = {"page": html.unescape(found["page"]), "version": found["version"]}
    if "url" in found and "data-ended" not in page:
        query |= {"log": found["url"], "offset": found["end"]}
    return f"{found['stream']}?{urlencode(query)}"


def _watch(port, tabs, pipe):
    async def main():
        seen, connector = [], aiohttp.TCPConnector(limit=0)
        options = {"timeout": aiohttp.ClientTimeout(), "cookie_jar": aiohttp.DummyCookieJar(), "read_bufsize": 1 << 20}
        async with (
            aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector, **options) as http,
            asyncio.TaskGroup() as group,
        ):
            tasks = []
            for tab, (cookie, path) in enumerate(tabs):
                ready = asyncio.Event()
                tasks.append(group.create_task(_follow(http, tab, cookie, path, ready, seen)))
                await ready.wait()
            pipe.send("watching")
            await asyncio.to_thread(pipe.recv)
            for task in tasks:
                task.cancel()
        pipe.send(seen)

    asyncio.run(main())


async def _follow(http, tab, cookie, path, ready, seen):
    async with http.get(path, headers={"Cookie": cookie}, raise_for_status=True) as response:
        page = await response.text()
    known, opened, unread = set(), time.time(), b""
    async with http.get(stream_of(page), headers={"Cookie": cookie}, raise_for_status=True) as stream:
        async for chunk in stream.content.iter_any():
            *events, unread = (unread + chunk).split(b"\n\n")
            for event in map(bytes.decode, events):
                name, now = event.partition("\n")[0].removeprefix("event: "), time.time()
                new = _STAMPS[name].findall(event) if name in _STAMPS else []
                delays = [now - float(each) for each in set(new) - known if float(each) > opened]
                seen.append(Event(tab, name, now, delays))
                known.update(new)
                if name == "ready":
                    ready.set()
    raise AssertionError(f"The stream of {path} ended.")


def _idle_percent(stack):
    """Of a core, for the web process and the proxy."""
    processes = [stack.part("proxy"), stack.part("web")]
    before = sum(sum(each.cpu_times()[:2]) for each in processes)
    time.sleep(_IDLE_SECONDS)
    return 100 * (sum(sum(each.cpu_times()[:2]) for each in processes) - before) / _IDLE_SECONDS


def _row(label, seconds, expected=None, target=None):
    assert len(seconds) == (expected or len(seconds)), f"{label}: {len(seconds)} arrived, of {expected}"
    high = 1000 * quantiles(seconds, n=20)[-1]
    verdict = f"under {target}{'' if high < target else '  MISSED'}" if target else ""
    print(f"  {label:52}{len(seconds):8,}{1000 * median(seconds):8,.0f}{high:8,.0f}  {verdict}".rstrip(), flush=True)
    return not target or high < target


def _replies(repo, runs, pause):
    for run in runs:
        repo.post(f"A reply posted={time.time()}", to=run)
        time.sleep(pause * (0.5 + random.random()))


def measure(stack):
    """Each person has four tabs: the overview, the runs, a run that all watch print, and a thread shared with four."""
    repo, cookies = stack.repo, []
    for number in range(_PEOPLE):
        login = f"person{number}"
        administration.set_user(repo.repository, login, CAST["dev"], password(login))
        with Dashboard(stack, login) as person:
            cookies.append(f"ocx_session={person.http.cookies['ocx_session']}")
    ended = [repo.shell("seq 100") for _ in range(3 * _THREADS)]
    wait_for(lambda: all(repo.reports(run, "ended") for run in ended), "the runs", 180)
    alone = _idle_percent(stack)
    printing = repo.shell(_PRINTING)
    stack.await_output(printing, "at=")
    project = f"/projects/{repo.path.stem}/"
    tabs = [
        (cookie, project + path)
        for number, cookie in enumerate(cookies)
        for path in ("", "runs/", f"runs/{printing}/", f"runs/{ended[number % _THREADS]}/")
    ]
    with watching(stack.port, tabs) as seen:
        began = time.time()
        _replies(repo, [ended[number % _THREADS] for number in range(_REPLIES)], 1)
        _replies(repo, [printing] * _REPLIES_TO_ALL, 2)
        stack.release(printing)
        released = time.time()
        stack.ended(printing)
        time.sleep(_SETTLING_SECONDS)
        watched = _idle_percent(stack)

    def delays(place, names=("page", "posts")):
        chosen = (each for each in seen if each.name in names and each.tab % 4 == place and each.at > began)
        return [delay for each in chosen for delay in each.delays]

    lists = {}
    for each in seen:
        if each.name == "page" and each.tab % 4 < 2 and each.at > released:
            lists.setdefault(each.tab, each.at - released)
    print(f"\n{f'{len(tabs)} open tabs, ms':54}{'count':>8}{'median':>8}{'p95':>8}")
    results = [
        _row(f"a log line, from its program to {_PEOPLE} tabs", delays(2, ["log"]), target=_TARGET_MS),
        _row("a reply, from its post to 5 tabs", delays(3), _REPLIES * _PEOPLE // _THREADS, _TARGET_MS),
        _row(f"a reply, from its post to {_PEOPLE} tabs", delays(2), _REPLIES_TO_ALL * _PEOPLE, _TARGET_MS),
        _row(f"a run's end, to {2 * _PEOPLE} overviews and lists", list(lists.values()), 2 * _PEOPLE),
    ]
    is_cheap = watched - alone < _TARGET_PERCENT
    print(f"\nIdle, the web process and proxy take {alone:.1f}% of a core with no tab, and {watched:.1f}% with all.")
    print(f"The tabs must add under {_TARGET_PERCENT}%.{'' if is_cheap else '  MISSED'}")
    return all(results) and is_cheap
