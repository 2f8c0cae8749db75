"""The benchmark behind scripts/bench: a real `ocx up` on a scratch repository."""

import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from tests import settings  # noqa: F401 (gives this process a scratch data folder)  # isort: skip
from tests import (
    bench_apps,
    bench_buildbot,
    bench_changes,
    bench_growth,
    bench_pipelines,
    bench_rest,
    bench_runs,
    bench_search,
    bench_watchers,
)
from tests.support.dashboard import Dashboard, visitor
from tests.support.repo import Repo
from tests.support.stack import Stack


def row(label, seconds):
    print(f"  {label:34}{statistics.median(seconds) * 1000:7.0f}{bench_runs.p95(seconds) * 1000:7.0f}")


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


def ocx_alone(stack, runs):
    """What Buildbot has no counterpart of. Returns whether the apps and pipelines reached their targets."""
    rate = bench_runs.burst_in_one_push(bench_runs.Ocx(stack, "empty"), 4 * runs)
    print(f"\nA burst that comes in one push: {rate:.1f} runs a second")
    times = bench_runs.one_by_one(bench_runs.Ocx(stack, "files"), runs)
    print(f"{'A checkout of 20 files, in ms':36} median    p95")
    row("request to program start", times.started)
    row("request to answer", times.answered)
    print(f"{'The command line, in ms':36} median    p95")
    row("ocx status, against a server", remote_status(stack, 20))
    with Dashboard(stack) as admin:
        print(f"{'Accept to new bytes, in ms':36} median    p95")
        row("static, 21 files", accepts(admin, 20))
        return all([bench_apps.measure(admin), bench_pipelines.measure(stack)])


def speed(runs, brief):
    bench_buildbot.install()
    with tempfile.TemporaryDirectory() as folder, Repo(Path(folder, "bench.fossil")) as repo:
        fossil = repo.fossil("version").decode().split(" [")[0]
        print(f"{fossil}, {os.cpu_count()} cores, 2 slots, {runs} runs, a burst of {4 * runs}", flush=True)
        with bench_buildbot.running(Path(folder), bench_runs.PROGRAM) as buildbot:
            theirs = bench_runs.measure(buildbot, runs)
        repo.commit({f"file{number}": f"{number}\n" * 500 for number in range(20)})
        repo.pattern("empty", command=bench_runs.PROGRAM, checkout=False)
        repo.pattern("files", command=bench_runs.PROGRAM)
        with Stack(Path(folder), repo).start() as stack:
            reached = bench_runs.compare(bench_runs.measure(bench_runs.Ocx(stack, "empty"), runs), theirs)
            return (brief or ocx_alone(stack, runs)) and reached


def alone(measure):
    with (
        tempfile.TemporaryDirectory() as folder,
        Repo(Path(folder, "bench.fossil")) as repo,
        Stack(Path(folder), repo).start() as stack,
        Dashboard(stack) as admin,
    ):
        return measure(admin)


@click.command()
@click.option("--runs", default=50, type=click.IntRange(2), show_default=True)
@click.option("--brief", is_flag=True, help="Only compare with Buildbot.")
@click.option(
    "--search",
    type=click.File(encoding="utf-8"),
    metavar="XQUAD",
    help="Measure only the search, on this xquad.en.json.",
)
@click.option("--pages", default=100_000, type=click.IntRange(240), show_default=True, help="For the search's speed.")
@click.option("--growth", is_flag=True, help="Measure only what a large repository costs.")
@click.option("--apps", is_flag=True, help="Measure only the apps, beside a plain Caddy.")
@click.option("--pipelines", is_flag=True, help="Measure only what a pipeline costs.")
@click.option("--changes", is_flag=True, help="Measure only the page of a large change.")
@click.option("--tabs", is_flag=True, help="Measure only what 200 open tabs see and cost.")
@click.option("--rest", is_flag=True, help="Measure only what 20 projects and 30 apps cost at rest.")
def main(runs, brief, search, pages, growth, apps, pipelines, changes, tabs, rest):
    if rest:
        raise SystemExit(not bench_rest.measure())
    if tabs:
        raise SystemExit(not alone(lambda admin: bench_watchers.measure(admin.stack)))
    if changes:
        raise SystemExit(alone(bench_changes.measure))
    if apps:
        raise SystemExit(not alone(bench_apps.measure))
    if pipelines:
        raise SystemExit(not alone(lambda admin: bench_pipelines.measure(admin.stack)))
    if growth:
        raise SystemExit(not bench_growth.measure())
    if search:
        raise SystemExit(not bench_search.measure(search, pages))
    raise SystemExit(not speed(runs, brief))


if __name__ == "__main__":
    main()
