"""Times runs. OCX and Buildbot go through the same code, each alone on the machine.

A system has `ask`, `printed`, its top processes' `pids`, and a SQLite `database` in which `answers_sql` counts answers.
"""

import sqlite3
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import psutil

from ocxlib.fossil import cards, pool
from ocxlib.fossil.push import push
from tests.support import block

PROGRAM = ["date", "+%s.%N"]
_WARM_UP = 5
_CLIENTS = 8
_REST_SECONDS = 20
_TIMES_SOONER, _TIMES_MORE, _MEBIBYTES, _SHARE = 4, 3.5, 390, 0.01


class Ocx:
    answers_sql = "SELECT count(*) / 3 FROM event WHERE type = 'f'"  # a request, `started` and `ended`

    def __init__(self, stack, pattern):
        self._stack, self._pattern = stack, pattern
        self.database, self.pids = stack.repo.path, [stack.process.pid]

    def ask(self):
        repo = self._stack.repo
        post = repo.draft(block("run", pattern=self._pattern)).encode()
        with pool.borrow(repo.path) as repository:  # threads must not share a connection
            push(repository, "dev", [post], repo.home)
        return cards.name_of(post)

    def ask_in_one_push(self, count):
        repo = self._stack.repo
        repo.push("dev", *(repo.draft(block("run", pattern=self._pattern)) for _ in range(count)))

    def printed(self, run):
        assert self._stack.ended(run)["outcome"] == "succeeded"
        return self._stack.printed(run)


@dataclass
class Times:
    taken: tuple[float, ...]
    started: tuple[float, ...]
    answered: tuple[float, ...]


@dataclass
class Figures:
    times: Times
    rate: float
    mebibytes: float
    share: float


@contextmanager
def _stopwatch(system, runs):
    """The block asks for the runs, and ends when all are answered. The list then holds its first and last moment."""
    with closing(sqlite3.connect(f"{system.database.as_uri()}?mode=ro", uri=True, timeout=30)) as db:

        def value(sql):
            return db.execute(sql).fetchall()[0][0]

        wanted, seen, moments = value(system.answers_sql) + runs, None, [time.time()]
        yield moments
        while seen == (seen := value("PRAGMA data_version")) or value(system.answers_sql) < wanted:
            assert time.time() < moments[0] + 60 + runs, "The runs did not end."
            time.sleep(0.001 if runs == 1 else 0.02)
        moments.append(time.time())


def _one_run(system):
    with _stopwatch(system, 1) as moments:
        request, taken = system.ask(), time.time()
    asked, answered = moments
    time.sleep(0.1)
    started = float(system.printed(request))
    time.sleep(0.15)  # each run finds the system at rest
    return taken - asked, started - asked, answered - asked


def one_by_one(system, runs):
    return Times(*zip(*[_one_run(system) for _ in range(_WARM_UP + runs)][_WARM_UP:], strict=True))


def _burst(system, runs):
    with _stopwatch(system, runs) as moments, ThreadPoolExecutor(_CLIENTS) as clients:
        requests = list(clients.map(lambda _: system.ask(), range(runs)))
    assert len({system.printed(request) for request in requests}) == runs
    return runs / (moments[1] - moments[0])


def burst_in_one_push(ocx, runs):
    with _stopwatch(ocx, runs) as moments:
        ocx.ask_in_one_push(runs)
    return runs / (moments[1] - moments[0])


def _at_rest(system):
    def total(of):
        tops, found = list(map(psutil.Process, system.pids)), 0
        for each in tops + [child for top in tops for child in top.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                found += of(each)
        return found

    def seconds():
        """Those of a process that has ended are now its parent's."""
        return total(lambda each: sum(each.cpu_times()[:4]))

    time.sleep(5)  # the burst's last work, such as OCX's index
    before = seconds()
    time.sleep(_REST_SECONDS)
    share = (seconds() - before) / _REST_SECONDS
    return total(lambda each: each.memory_full_info().pss) / 2**20, share


def measure(system, runs):
    return Figures(one_by_one(system, runs), _burst(system, 4 * runs), *_at_rest(system))


def compare(ocx, buildbot):
    """Prints both, and returns whether OCX reaches every target."""

    def line(label, form, ours, theirs, verdict=""):
        print(f"{label:36}{ours:9{form}}{theirs:10{form}}   {verdict}".rstrip())

    def judged(label, form, ours, theirs, times, target):
        reached.append(times >= target)
        line(label, form, ours, theirs, f"{times:.2f} times better; {_word(reached[-1])} {target}")

    def capped(label, form, ours, theirs, most):
        reached.append(ours < most)
        line(label, form, ours, theirs, f"{_word(reached[-1])} under {most:{form}}")

    reached = []
    print(f"{'':36}{'OCX':>9}{'Buildbot':>10}")
    for label, name in (("Request to program start", "started"), ("Request to answer", "answered")):
        both = [[each * 1000 for each in getattr(figures.times, name)] for figures in (ocx, buildbot)]
        ours, theirs = map(statistics.median, both)
        judged(f"{label}, ms", ".0f", ours, theirs, theirs / ours, _TIMES_SOONER)
        line("  95th percentile", ".0f", *map(p95, both))
    line("  of which to take the request", ".0f", *(statistics.median(of.times.taken) * 1000 for of in (ocx, buildbot)))
    judged("Runs a second, in a burst", ".1f", ocx.rate, buildbot.rate, ocx.rate / buildbot.rate, _TIMES_MORE)
    capped("Memory at rest, MiB PSS", ".0f", ocx.mebibytes, buildbot.mebibytes, _MEBIBYTES)
    capped("Processor at rest, of a core", ".1%", ocx.share, buildbot.share, _SHARE)
    return all(reached)


def _word(reached):
    return "reaches" if reached else "MISSES"


def p95(values):
    return statistics.quantiles(values, n=20, method="inclusive")[-1]
