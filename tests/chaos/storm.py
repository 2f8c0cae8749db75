"""Send the runs, strike, let everything settle, and judge."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.chaos import faults, judging, people
from tests.chaos.site import Site
from tests.support import wait_for

_RUNS_A_ROUND, _MOST_ROUNDS = 170, 8
_BACKLOG = _BATCH = 12
_SETTLING_SECONDS = 120


def run(folder, seed, runs):
    """Returns what went wrong."""
    began = time.monotonic()
    with Site(folder) as site:
        try:
            wrong = _run(site, seed, runs, lambda text: print(f"{time.monotonic() - began:5.0f} s  {text}", flush=True))
        except BaseException:
            site.keep_evidence()
            raise
        if wrong:
            site.keep_evidence()
    return wrong


def _run(site, seed, runs, tell):
    repo, plan = site.repo, faults.schedule(seed, min(max(round(runs / _RUNS_A_ROUND), 1), _MOST_ROUNDS))
    people.define(repo)
    site.start()
    asker, over = people.Asker(repo, random.Random(seed)), threading.Event()
    shippers = [people.Shipper(site.server, app, random.Random(seed), over) for app in people.APPS]
    mergers = people.Mergers(site.server, over)
    for shipper in shippers:
        shipper.ship()
    mergers.merge_two()
    with _restarting(site) as restarts:
        jobs = [job for each in shippers for job in (each.keep_shipping, each.keep_visiting)]
        tell("The visits begin.")
        with _meanwhile(over, *jobs, mergers.keep_merging), ThreadPoolExecutor(2) as lanes:
            lasting = lanes.submit(int)
            for number, (kind, *how) in enumerate(plan, 1):
                _ask_up_to(runs * number // len(plan), asker, repo)
                if kind in faults.LASTING:  # one at a time, while the sudden ones go on
                    lasting.result()
                    lasting = lanes.submit(faults.strike, site, kind, *how)
                else:
                    sudden = lanes.submit(faults.strike, site, kind, *how)
                    while not _within(1.5, sudden.done):
                        if _unanswered(repo) < 3:
                            asker.keep_busy()
                    sudden.result()
                tell(kind + f" for {how[1]} s" * (kind in faults.LASTING))
                time.sleep(0.5)
            lasting.result()
            asker.ask(0)
        tell("The faults are over.")
        _settle(lambda: not site.server.problems())
        for shipper in shippers:
            shipper.ship()
        _settle(lambda: not (_unanswered(repo) or site.server.problems()) and all(each.visit() for each in shippers))
        _settle(lambda: not _at_work() and not site.records())
    left = _at_work() + [f"/healthz says: {each}" for each in site.server.problems().values()]
    backup = site.server.ocx("backup", "--replace", site.folder / "backups/backup.zip")
    left += [f"The last backup failed: {backup.stderr}"] * bool(backup.returncode)
    for machine in reversed(site.machines.values()):
        machine.stop(signal.SIGTERM if machine is site.server else signal.SIGUSR2)
    left += judging.processes([each for each in _others() if not _is_backoffice(each)])
    left += judging.files(site.scratch, [site.folder / "backups", *(each.data for each in site.machines.values())])
    said, marks = repo.said(), [str(path.relative_to(site.marks)) for path in site.marks.glob("*/*")]
    about = {app: [each for each in said if each.fields.get("app") == app] for app in people.APPS}
    kills = {app: [moment for kind in kinds for moment in site.kills[kind]] for app, kinds in people.APPS.items()}
    migrated = [path.name for path in site.server.data.glob("apps/demo/site/data/*")]

    def of_each_app(judge):
        return [f"{each.app}: {line}" for each in shippers for line in judge(each)]

    verdicts = {
        "No second launch": judging.launches(said, marks),
        "Each job once": judging.pipelines(said, people.JOBS),
        "Each migration once": judging.migrations(said, "site", migrated),
        "One answer to each request": judging.answers(said, asker.sent),
        "Nothing left over": left,
        "One whole release": of_each_app(lambda each: judging.releases(about[each.app], each.versions, each.seen)),
        "A spared app answers": of_each_app(lambda each: judging.failed_visits(each.visits, kills[each.app])),
        "Every merge in trunk": judging.merges(repo, mergers.merged),
        "An equal rebuild": _rebuild(site),
    }
    tell("Judged.")
    _summarise(said, marks, shippers, len(plan), restarts)
    print(f"Merges: {len(mergers.merged)} reported as made")
    print("Migrations:", sum(".launched." in each for each in migrated))
    for title, wrong in verdicts.items():
        print(f"{title:28}{f'FAILED ({len(wrong)})' if wrong else 'holds'}")
    return [line for wrong in verdicts.values() for line in wrong[:10]]


def _ask_up_to(total, asker, repo):
    """In batches, because each also stops the endless runs of the one before."""
    while True:
        _settle(lambda: _unanswered(repo) <= _BACKLOG)
        asker.ask(min(max(total - len(asker.sent), 0), _BATCH))
        if len(asker.sent) >= total:
            return


@contextmanager
def _meanwhile(over, *jobs):
    with ThreadPoolExecutor(len(jobs)) as threads:
        going = [threads.submit(job) for job in jobs]
        try:
            yield
        finally:
            over.set()
    for each in going:
        each.result()


@contextmanager
def _restarting(site):
    """Yields the statuses with which `ocx up` and the nodes have ended."""
    over, statuses = threading.Event(), Counter()

    def watch():
        while not over.wait(0.5):
            for name, machine in site.machines.items():
                if machine.process.poll() is not None:
                    statuses[machine.process.returncode] += 1
                    site.restart(name)

    with _meanwhile(over, watch):
        yield statuses


def _within(seconds, condition):
    with suppress(AssertionError):
        return wait_for(condition, seconds=seconds)
    return False


def _settle(condition):
    """The judges say what is amiss if it never does."""
    _within(_SETTLING_SECONDS, lambda: condition() or time.sleep(0.2))


def _unanswered(repo):
    requests = judging.replies(people.patiently(repo.said)).values()
    return sum(all(each.fields["kind"] == "started" for each in posts) for _, posts in requests)


def _others():
    return [each for each in psutil.process_iter(["pid", "cmdline"]) if each.pid not in (1, os.getpid())]


def _at_work():
    return judging.processes(_others(), lambda words: "chaos-run" not in words and words[0] != "sleep")


def _is_backoffice(process):
    """What Fossil leaves for a minute after a request. It has let go of the request's input."""
    with suppress(OSError):
        is_detached = Path(f"/proc/{process.pid}/fd/0").readlink() == Path(os.devnull)
        return is_detached and (process.info["cmdline"] or [])[1:2] == ["http"]
    return not process.is_running()


def _rebuild(site):
    database, posts = site.server.data / "ocx.sqlite3", site.repo.repository.last_receipt()
    live = judging.mirror(database)
    for path in site.server.data.glob("ocx.sqlite3*"):
        path.rename(path.with_name(f"live-{path.name}"))
    if site.server.spawn("init").wait(3600) or site.repo.repository.last_receipt() != posts:
        return [f"The rebuild failed, or wrote to Fossil. See {site.server.log}."]
    return judging.rebuilt(live, judging.mirror(database))


def _summarise(said, marks, shippers, struck, restarts):
    def listed(things):
        return ", ".join(f"{number:,} {name}" for name, number in Counter(things).most_common())

    print(f"Faults: {struck}. Restarts from outside, by status: {dict(restarts)}")
    print("Messages:", listed(each.fields["kind"] for each in said if each.fields))
    print("Outcomes:", listed(each.fields["outcome"] for each in said if "outcome" in each.fields))
    print("Launches:", listed(f"on {mark.partition('/')[0]}" for mark in marks if ".launched." in mark))
    print("Jobs of pipelines:", sum("job" in each.fields and each.fields["kind"] == "run" for each in said))
    for each in shippers:
        print(f"Visits to {each.app}:", listed(f"got {status or 'no answer'}" for status, _ in each.seen))
