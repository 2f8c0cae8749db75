"""The benchmark behind scripts/bench: a real `ocx up` on a scratch repository."""

import os
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import httpx
import psutil

from tests import bench_growth, bench_search, settings  # noqa: F401 (gives this process a scratch data folder)
from tests.support import block, wait_for
from tests.support.dashboard import Dashboard, visitor
from tests.support.programs import service
from tests.support.repo import Repo
from tests.support.stack import Stack


def await_posts(repo, count):
    """Polls Fossil's change counter, which costs the two cores next to nothing."""
    seen, deadline = None, time.time() + 300
    while time.time() < deadline:
        if seen != (seen := repo.repository.version()) and posts(repo) >= count:
            return time.time()
        time.sleep(0.001)
    raise TimeoutError("The runs did not end.")


def posts(repo):
    return repo.repository.value("SELECT count(*) FROM event WHERE type = 'f'")


def one_run(stack, pattern):
    repo = stack.repo
    count, posted = posts(repo), time.time()
    run = repo.ask(pattern=pattern)
    stored, ended = time.time(), await_posts(repo, count + 3)
    time.sleep(0.1)  # each run finds OCX at rest
    return stored - posted, float(stack.printed(run)) - posted, ended - posted


def row(label, seconds):
    p95 = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    print(f"  {label:34}{statistics.median(seconds) * 1000:7.0f}{p95 * 1000:7.0f}")


def at_rest(stack):
    time.sleep(5)  # the burst's last work, such as the index
    family = [psutil.Process(stack.process.pid), *psutil.Process(stack.process.pid).children(recursive=True)]
    before = {each: sum(each.cpu_times()[:2]) for each in family}
    time.sleep(20)
    family = [each for each in family if each.is_running()]
    share = sum(sum(each.cpu_times()[:2]) - before[each] for each in family) / 20
    print(f"At rest: {sum(each.memory_full_info().pss for each in family) >> 20} MiB PSS, {share:.1%} of a core")


def remote_status(stack, count):
    env, times = {"OCX_URL": stack.url, "OCX_TOKEN": stack.ocx("token", "dev").stdout}, []
    for _ in range(count):
        began = time.time()
        assert stack.ocx("status", **env).returncode == 0
        times.append(time.time() - began)
    return times


def accepts(admin, count):
    """From sending the Accept form to the first answer with the new bytes."""
    admin.repo.app("site")
    times = []
    for number in range(count + 1):
        release = admin.stage("site", {"index.html": str(number)} | {f"{n}.css": "a{}" * 500 for n in range(20)})
        current = admin.current("site")
        with ThreadPoolExecutor(1) as other, visitor() as client:
            began, pressed = time.time(), other.submit(admin.press, "accept", "site", release, current)
            while client.get(admin.url("site")).text != str(number):
                time.sleep(0.005)
            times.append(time.time() - began)
            admin.answer(pressed.result())
    return times[1:]


def switches_under_load(admin, count):
    admin.repo.app("api", serve="service", command=["python3", "server.py"])
    releases = [admin.ship("api", service(version)) for version in "ab"]
    answers, over, times = [], threading.Event(), []

    def load():
        with visitor() as client:
            while not over.wait(0.01):
                try:
                    answers.append(client.get(admin.url("api")).json()["version"])
                except (httpx.HTTPError, ValueError):
                    answers.append("failed")

    with ThreadPoolExecutor(4) as clients:
        loads = [clients.submit(load) for _ in range(4)]
        began = time.time()
        try:
            for number in range(count):
                asked = time.time()
                assert admin.switch("rollback", "api", releases[number % 2])["kind"] == "served"
                wait_for(lambda: answers[-1] == "ab"[number % 2])  # noqa: B023 (called at once)
                times.append(time.time() - asked)
                time.sleep(5)  # the old one is stopped meanwhile, so each switch starts a container
        finally:
            over.set()
        for each in loads:
            each.result()
    row("service, under load", times)
    rate, failed = len(answers) / (time.time() - began), answers.count("failed")
    print(f"{count} switches of a service: {failed} of {len(answers):,} requests failed, at {rate:.0f} a second")
    return failed


@click.command()
@click.option("--runs", default=50, type=click.IntRange(2), show_default=True)
@click.option(
    "--search",
    type=click.File(encoding="utf-8"),
    metavar="XQUAD",
    help="Measure only the search, on this xquad.en.json.",
)
@click.option("--pages", default=100_000, type=click.IntRange(240), show_default=True, help="For the search's speed.")
@click.option("--growth", is_flag=True, help="Measure only what a large repository costs.")
def main(runs, search, pages, growth):
    if growth:
        raise SystemExit(not bench_growth.measure())
    if search:
        raise SystemExit(not bench_search.measure(search, pages))
    with tempfile.TemporaryDirectory() as folder, Repo(Path(folder, "bench.fossil")) as repo:
        repo.commit({f"file{number}": f"{number}\n" * 500 for number in range(20)})
        repo.pattern("empty", command=["date", "+%s.%N"], checkout=False)
        repo.pattern("files", command=["date", "+%s.%N"])
        with Stack(Path(folder), repo).start() as stack:
            print(f"{repo.fossil('version').decode().split(' [')[0]}, {os.cpu_count()} cores, 2 slots, {runs} runs")
            for pattern, title in (("empty", "No checkout"), ("files", "A checkout of 20 files")):
                stored, started, ended = zip(*[one_run(stack, pattern) for _ in range(runs + 5)][5:], strict=True)
                print(f"{title + ', in ms':36} median    p95")
                row("post to program start", started)
                row("post to ended", ended)
                row("of which Fossil stores the post", stored)
            count, began = posts(repo), time.time()
            repo.push("dev", *(repo.draft(block("run", pattern="empty")) for _ in range(4 * runs)))
            print(
                f"A burst of {4 * runs}: {4 * runs / (await_posts(repo, count + 12 * runs) - began):.1f} runs a second"
            )
            at_rest(stack)
            print(f"{'The command line, in ms':36} median    p95")
            row("ocx status, against a server", remote_status(stack, 20))
            with Dashboard(stack) as admin:
                print(f"{'Accept to new bytes, in ms':36} median    p95")
                row("static, 21 files", accepts(admin, 20))
                raise SystemExit(bool(switches_under_load(admin, 20)))


if __name__ == "__main__":
    main()
