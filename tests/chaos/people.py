"""Those who use OCX during the faults. Like real people, they try again when something does not answer."""

import re
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx

from ocxlib.errors import OcxError
from tests.chaos.judging import PARTS
from tests.chaos.site import GrowingRepo
from tests.support import block, wait_for
from tests.support.dashboard import Dashboard, visitor
from tests.support.repo import Repo

_MARK = 'mktemp -p "$HOME" "$OCX_RUN.launched.XXXXXX" && {} && mktemp -p "$HOME" "$OCX_RUN.finished.XXXXXX"'
_PROGRAMS = {
    "quick": "true",
    "files": "cat part0 >copy",
    "slow": "{ setsid sleep 900 & } && seq 20000 && sleep 1",
    "failing": "sleep 0.2 && false",
    "endless": "sleep 900",
}
_PIPELINE = f"""
jobs:
  make:
    matrix: {{part: [a, b]}}
    steps: ['{_MARK.format("mkdir out && touch out/$MATRIX_PART")}']
    artifacts: [out]
  join:
    needs: make
    steps: ['{_MARK.format("cat out/a out/b")}']
"""
JOBS = 3
_MIGRATION = 'cd /data && mktemp "$OCX_RELEASE.launched.XXXXXX" && sleep 0.5 && mktemp "$OCX_RELEASE.finished.XXXXXX"'
APPS = {"site": ("ocx up", "proxy", "apps", "app"), "page": ("ocx up", "proxy")}
"""A service and a static app, each with the kinds of process that serve it."""
_SERVICE = """
import http.server, os, pathlib

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = b" ".join(path.read_bytes() for path in pathlib.Path().glob("part*"))
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
_PASSING = (OcxError, OSError, sqlite3.Error, httpx.HTTPError)


def define(repo):
    repo.commit({"part0": "0", "ci.yml": _PIPELINE})
    for name, script in _PROGRAMS.items():
        command = ["sh", "-c", _MARK.format(script), "chaos-run"]
        repo.pattern(name, command=command, homes=["marks"], **({} if name == "files" else {"checkout": False}))
    for name in ("build", "check"):
        repo.pattern(name, command=["sh", "-c", _MARK.format("true"), "chaos-run"], homes=["marks"])
    repo.pattern("pipeline", pipeline="ci.yml", homes=["marks"])
    repo.wiki("branch/trunk", block("branch", checks=["check"]))
    service = {"command": ["python3", "server.py"], "migrate": ["sh", "-c", _MIGRATION, "chaos-migration"]}
    repo.app("site", serve="service", build="build", branches=["site*"], **service)
    repo.app("page", branches=["page*"])


def patiently(step):
    def attempt():
        with suppress(*_PASSING):
            return step()
        time.sleep(0.2)
        return None

    return wait_for(attempt, step, 300)


class Asker:
    def __init__(self, repo, chance):
        self._repo, self._chance, self._to_stop = repo, chance, []
        self.sent = []

    def ask(self, runs):
        """Also stops some of the runs that it asked for last time, whatever has become of them."""
        patterns = self._chance.choices([*_PROGRAMS, "pipeline"], [8, 4, 3, 1, 1, 2], k=runs)
        requests = [self._repo.draft(block("run", pattern=each)) for each in patterns]
        stops = [self._repo.draft(block("stop", run=run), to=run) for run in self._to_stop]
        names = [patiently(lambda each=each: self._repo.push("dev", each)) for each in [*stops, *requests]]
        self.sent += names[len(stops) :]
        asked = zip(names[len(stops) :], patterns, strict=True)
        self._to_stop = [run for run, pattern in asked if pattern == "endless" or self._chance.random() < 0.1]

    def keep_busy(self):
        """Some faults need a victim."""
        draft = self._repo.draft(block("run", pattern="slow"))
        self.sent.append(patiently(lambda: self._repo.push("dev", draft)))


class Mergers:
    """Two people who each merge a branch through trunk's gate at the same moment, again and again."""

    def __init__(self, server, over):
        self._server, self._over, self._numbers = server, over, count(1)
        self.merged = []

    def keep_merging(self):
        while not self._over.wait(8):
            self.merge_two()

    def merge_two(self):
        names = [f"change{next(self._numbers)}" for _ in range(2)]
        with patiently(lambda: Repo(self._server.repo.path, create=False)) as repo, ThreadPoolExecutor(2) as people:
            files = {path: content for path, (_, content) in patiently(lambda: repo.tree(repo.tip())).items()}
            tips = [patiently(lambda name=name: repo.commit(files | {name: name}, branch=name)) for name in names]
            list(people.map(self._merge, names, tips))

    def _merge(self, name, tip):
        with suppress(subprocess.TimeoutExpired):  # it stays in the queue, and must still be answered
            if self._server.ocx("merge", name, "--checkin", tip, "--user", "dev").returncode == 0:
                self.merged.append(name)


class Shipper:
    """Stages, accepts and rolls back one release after another, while a visitor reads the app."""

    def __init__(self, server, app, chance, over):
        self.app, self._over = app, over
        self._server, self._chance, self._numbers = server, chance, count(1)
        self._repo = GrowingRepo(server.repo.path, create=False)
        self._admin = Dashboard(server)
        self.versions, self.seen, self.visits = {}, [], []

    def ship(self):
        repo, version = self._repo, str(next(self._numbers))
        files = {"server.py": _SERVICE, "index.html": " ".join([version] * PARTS)}
        files |= {f"part{number}": version for number in range(PARTS)}
        checkin = patiently(lambda: repo.commit(files, branch=f"{self.app}{version}"))
        stage = repo.draft(block("stage", app=self.app, checkout=checkin))
        answer = self._answer(patiently(lambda: repo.push("dev", stage)))
        if answer.fields["kind"] == "staged":
            self.versions[answer.hash] = version
            self._switch("accept", answer.hash)
        if len(self.versions) > 1 and self._chance.random() < 0.3:
            self._switch("rollback", self._chance.choice(list(self.versions)))

    def _switch(self, button, release):
        def press():
            form = {"release": release, "replaces": self._admin.current(self.app), "warned": "yes"}
            to = self._admin.post(self._admin.path(self.app, f"{button}/"), **form).headers.get("Location", "")
            return re.search(r"/requests/(\w+)/", to) or time.sleep(0.5) or (to and "kept")

        if (asked := patiently(press)) != "kept":
            self._answer(asked[1])

    def _answer(self, request):
        return patiently(lambda: self._repo.answers(request) or time.sleep(0.2))[0]

    def keep_shipping(self):
        while not self._over.wait(2):
            self.ship()

    def visit(self):
        began, status, text = time.monotonic(), 0, ""
        with suppress(httpx.HTTPError), visitor() as client:
            response = client.get(self._admin.url(self.app))
            status, text = response.status_code, response.text
        self.seen.append((status, text))
        self.visits.append((began, time.monotonic(), status))
        return status == 200

    def keep_visiting(self):
        while not self._over.wait(0.2):
            self.visit()
