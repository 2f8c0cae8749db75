"""What a large repository costs, on two real `ocx up`: one with 10,000 artifacts, and one with ten times as many."""

import itertools
import json
import os
import random
import re
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

import psutil

from tests import bench_history, bench_pages, bench_watchers
from tests.support import block, wait_for
from tests.support.dashboard import Dashboard
from tests.support.repo import Repo
from tests.support.stack import Stack

SIZES = (10_000, 100_000)
_RUNS, _LOADS, _WATCHERS, _FILES, _LOG_BYTES = 15, 7, 50, 10_000, 100_000_000
_CLOCK = ["date", "+%s.%N"]
_TICKING = "while :; do date; sleep 0.1; done"
_LINE = r"\033[32mpassed\033[0m tests/test_something.py::test_with_a_name_of_a_usual_length [ 42%%]"
_FLOOD = f'while :; do yes "$(printf "{_LINE}")" | head -c 1000000; sleep 0.2; done'
_SPELLS, _SPELL_SECONDS = 6, 15


class _Table:
    def __init__(self):
        self.misses = 0

    def heading(self, title, *columns):
        print(f"\n{title:48}{''.join(f'{each:>10}' for each in columns)}", flush=True)

    def row(self, label, figures, target="", is_met=True):
        self.misses += not is_met
        shown = "".join(f"{each:10,.0f}" for each in figures)
        print(f"  {label:46}{shown:20}  {target}{'' if is_met else '  MISSED'}".rstrip(), flush=True)


def _is_flat(small, large):
    """In milliseconds. What grew with the repository would be ten times as much."""
    return large <= 1.5 * small + 5


class _Site:
    def __init__(self, size, folder, closing):
        folder.mkdir()
        self.size, self.repo = size, closing.enter_context(Repo(bench_history.cached(size, folder), create=False))
        self.stack = closing.enter_context(Stack(folder, self.repo, OCX_CALLS_PER_MINUTE="80000"))
        self._closing = closing

    def first_sync(self):
        """Artifacts a second, and MiB. `ocx init` is the first step of `ocx up` alone."""
        count = self.repo.repository.value("SELECT count(*) FROM blob")
        process, began, peak = self.stack.spawn("init", str(self.repo.path)), None, 0
        family, turns = psutil.Process(process.pid), itertools.count()
        while (ready := self._is_ready()) != [(1,)]:
            assert process.poll() is None, self.stack.output
            began = began or (time.monotonic() if ready else None)
            peak = peak if next(turns) % 5 else max(peak, _peak_kib(family))
            time.sleep(0.05)
        rate = count / (time.monotonic() - began)
        assert process.wait() == 0, self.stack.output
        ended = self.stack.query("SELECT count(*) FROM runs_run WHERE outcome IN ('succeeded', 'failed')")
        assert ended == [(self.size // 5,)], ended
        return rate, peak >> 10

    def _is_ready(self):
        if not (self.stack.data / "site.json").exists():  # it is written once the database is made
            return []
        return self.stack.query("SELECT ready FROM mirror_project")

    def start(self):
        """Returns the seconds until the index is built and the node has its clone."""
        self.stack.start(self.repo.path, "--slots=4")
        family = psutil.Process(self.stack.process.pid)
        self.repo.pattern("empty", command=_CLOCK, checkout=False)
        self.repo.pattern("files", command=_CLOCK)
        used = [-1, -1, -1]
        while (now := _seconds_used(family)) - used[-3] > 0.5 or used[-3] < 0:
            used.append(now)
            time.sleep(1)
        self.person = self._closing.enter_context(Dashboard(self.stack))
        self.token = {"Authorization": f"Bearer {self.stack.ocx('token', 'admin').stdout.strip()}"}
        self.addresses = bench_pages.addresses(self.repo.path.stem, lambda path: self.get(path).json())
        self.addresses |= bench_pages.calls(lambda path: self.get(path).json())
        return len(used) - 6

    def get(self, address):
        path, arguments = (address, None) if isinstance(address, str) else address
        method, headers = "GET" if arguments is None else "POST", self.token if path.startswith("/api/") else {}
        response = self.person.http.request(method, path, headers=headers, json=arguments)
        assert response.status_code == 200, (path, response.text)
        return response

    def load(self, label):
        began = time.perf_counter()
        self.get(self.addresses[label])
        return (time.perf_counter() - began) * 1000

    def post_to_start(self, pattern, to=None):
        posted = time.time()
        run = self.repo.post(block("run", pattern=pattern), to=to)
        sql = "SELECT ended FROM runs_run WHERE key = ? AND state = 'ended'"
        ((ended,),) = wait_for(lambda: self.stack.query(sql, f"{self.repo.path.stem}/{run}"), "the run's end", 300)
        assert json.loads(ended)["outcome"] == "succeeded", ended
        time.sleep(0.1)  # each run finds OCX at rest
        return (float(self.repo.stored(json.loads(ended)["log"])) - posted) * 1000


def _peak_kib(parent):
    """Of the largest process."""
    peaks = [0]
    for each in (parent, *parent.children()):
        with suppress(OSError):
            peaks += map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{each.pid}/status").read_text()))
    return max(peaks)


def _seconds_used(parent):
    total = 0
    for each in (parent, *parent.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(each.cpu_times()[:4])
    return total


def _in_turns(sites, measure, count):
    """Each site's median. They take turns, so that a slow minute of the machine's falls on both."""
    rounds = [[measure(site) for site in sites] for _ in range(count + 1)][1:]
    return [median(each) for each in zip(*rounds, strict=True)]


def _syncing(table, sites):
    table.heading("The first sync", *(f"{size:,}" for size in SIZES))
    rates, peaks = zip(*(site.first_sync() for site in sites), strict=True)
    table.row("artifacts a second", rates, "2,000 or more", min(rates) >= 2000)
    table.row("microseconds an artifact", [1e6 / rate for rate in rates], "linear", rates[0] <= 1.5 * rates[1])
    table.row("peak memory, MiB", peaks, "bounded", peaks[1] <= 2 * peaks[0])
    table.row("then the index and the node's clone, s", [site.start() for site in sites])


def _starting(table, sites):
    table.heading("Post to program start, median ms", *(f"{size:,}" for size in SIZES))
    sql = "SELECT root FROM mirror_thread WHERE title = ?"
    threads = {site: site.stack.query(sql, bench_history.LONG_TITLE)[0][0] for site in sites}
    for label, measure in {
        "no checkout": lambda site: site.post_to_start("empty"),
        "20 files": lambda site: site.post_to_start("files"),
        "no checkout, on the long thread": lambda site: site.post_to_start("empty", threads[site]),
    }.items():
        times = _in_turns(sites, measure, _RUNS)
        table.row(label, times, "flat", _is_flat(*times))


def _listing(table, sites):
    table.heading("Pages, median ms", *(f"{size:,}" for size in SIZES))
    for label in sites[0].addresses:
        times = _in_turns(sites, lambda site, label=label: site.load(label), _LOADS)
        table.row(label, times, "under 100, flat", max(times) < 100 and _is_flat(*times))


def _anothers_times(site, seconds):
    rounds, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        rounds.append([site.post_to_start("empty"), *map(site.load, ("/", "/runs/", "/api/v1/runs/"))])
    return rounds


def _watched(table, site):
    """Half of them watch a log that grows by 5 MB a second, and half one of ten lines a second.

    They look and look away in turns, so that a slow minute of the machine's falls on both.
    """
    table.heading(f"Two logs and {_WATCHERS} watchers, median ms", "no logs", "unwatched", "watched")
    cookies, unwatched, watched, gaps = [], [], [], []
    for _ in range(_WATCHERS):
        with Dashboard(site.stack, "dev") as person:
            cookies.append(f"ocx_session={person.http.cookies['ocx_session']}")
    before, project = _anothers_times(site, _SPELL_SECONDS), site.repo.path.stem
    runs = [site.repo.shell(_FLOOD, limits={"output_mb": 2000}), site.repo.shell(_TICKING)]
    logs = [site.stack.data / f"logs/{project}/{run}.log" for run in runs]
    wait_for(lambda: all(log.exists() for log in logs) and logs[0].stat().st_size >= _LOG_BYTES, "the logs", 180)
    people = [(cookie, f"/projects/{project}/runs/{runs[number % 2]}/") for number, cookie in enumerate(cookies)]
    for _ in range(_SPELLS):
        unwatched += _anothers_times(site, _SPELL_SECONDS)
        with bench_watchers.watching(site.stack.port, people) as seen:
            watched += _anothers_times(site, _SPELL_SECONDS)
        for tab in range(_WATCHERS):
            updates = [each.at for each in seen if each.tab == tab and each.name == "log"]
            gaps += [later - earlier for earlier, later in itertools.pairwise(updates)]
    labels = ("another's post to start", "another's overview", "another's list of runs", "another's /api/v1/runs/")
    for column, label in enumerate(labels):
        times = [median(each[column] for each in rounds) for rounds in (before, unwatched, watched)]
        table.row(label, times, "5% more at most, and 2 ms", times[2] <= 1.05 * times[1] + 2)
    table.row("between updates of a watcher's log", [median(gaps) * 1000], "under 5,000", median(gaps) < 5)
    table.row("the longest", [max(gaps) * 1000])
    table.row("the large log at the end, MB", [logs[0].stat().st_size / 1e6])
    for run in runs:
        site.repo.tell("stop", run)


def _large_checkout(table, site):
    table.heading(f"Post to start on {_FILES:,} files of 4 KB, ms")
    draw = random.Random(1)
    files = {f"part{n % 20}/folder{n % 500}/file{n}.txt": draw.randbytes(2048).hex() for n in range(_FILES)}
    site.repo.commit(files)
    table.row("the first run, with its pull", [site.post_to_start("files")])
    time.sleep(3)
    times = [site.post_to_start("files") for _ in range(7)]
    table.row("later runs, one after another: median", [median(times)], "under 1,000", median(times) < 1000)
    table.row("the slowest of them", [max(times)])
    site.repo.commit(files | {"new.txt": "new"}, without=files)
    table.row("the next check-in, with its pull", [site.post_to_start("files")])


def measure():
    """Whether every target is reached."""
    table = _Table()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as closing:
        sites = [_Site(size, Path(folder, str(size)), closing) for size in SIZES]
        print(f"{sites[0].repo.fossil('version').decode().split(' [')[0]}, {os.cpu_count()} cores")
        print("Flat is at most half as much again, and 5 ms. Linear is the same, and bounded is at most twice.")
        _syncing(table, sites)
        _starting(table, sites)
        _listing(table, sites)
        _watched(table, sites[1])
        _large_checkout(table, sites[0])
    print(f"\n{table.misses} missed." if table.misses else "\nEvery target is reached.")
    return not table.misses
