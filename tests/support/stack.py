"""A whole `ocx up`, with real Fossil, Redis, Celery and containers."""

import os
import re
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import httpx
import psutil
import psycopg

from ocxlib import paths
from tests.support import free_port, wait_for

OCX = str(Path(sys.executable).with_name("ocx"))
UNTIL_RELEASED = "echo waiting; until [ -e go ]; do sleep 0.05; done; echo released"
_PARTS = {"fossil": "http_server.py", "redis": "redis-server", "proxy": "caddy run", "apps": "app-host"}
_PARTS |= {"web": "web --supervised|gunicorn: master", "worker": "worker --with-sync", "node": "node up"}


def marker():
    """A number of seconds for `sleep`, by which its process can be found on the host."""
    return f"900.{secrets.randbelow(10**9)}"


def sleepers(mark):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", mark]]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def arguments_of(process):
    """None at all if it has ended, as it may at any moment."""
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


@cache
def _migrated():
    """An empty database. Making one is a quarter of a start's work, which a start with no repository still does."""
    data = Path(os.environ["OCX_SCRATCH"]) / "migrated"
    env = os.environ | {"OCX_DATA": str(data), "DJANGO_SETTINGS_MODULE": "ocxweb.settings"}
    subprocess.run([sys.executable, "-m", "django", "migrate", "-v0", "--skip-checks"], env=env, check=True)
    return data / "ocx.sqlite3"


class Stack:
    def __init__(self, folder, repo=None, program=OCX, prefix=(), **env):
        self.prefix = prefix
        self.folder, self.repo, self.program = folder, repo, program
        self.data, self.log = folder / "data", folder / "up.log"
        self.port, self.fossil_port = free_port(), free_port()
        self.url, self.fossil_url = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{self.fossil_port}"
        self.scratch = Path(os.environ["OCX_SCRATCH"]) / secrets.token_hex(4)
        self.scratch.mkdir()
        self.scratch.chmod(0o711)
        self.env = os.environ | {"OCX_DATA": str(self.data), "OCX_SCRATCH": str(self.scratch), **env}
        self.env.pop("DJANGO_SETTINGS_MODULE", None)
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def up_arguments(self, *more):
        return ["up", f"--port={self.port}", f"--fossil-port={self.fossil_port}", *map(str, more)]

    def spawn(self, *arguments, **env):
        with self.log.open("ab") as log:
            command = [*self.prefix, self.program, *arguments]
            return subprocess.Popen(command, env=self.env | env, stdout=log, stderr=log, cwd=self.folder)

    def start(self, *more):
        if self.repo and not self.data.exists() and "DATABASE_URL" not in self.env:
            self.data.mkdir(0o700)
            shutil.copy(_migrated(), self.data)
        self.log.write_text("")
        self.process = self.spawn(*self.up_arguments(*(more or ([self.repo.path] if self.repo else []))))
        wait_for(lambda: "Ctrl-C" in self.output or self.process.poll() is not None, "ocx up", 120)
        assert self.process.poll() is None, self.output
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the processes that outlived it."""
        if not self.process or self.process.poll() is not None:
            return []
        family = psutil.Process(self.process.pid).children(recursive=True)
        self.process.send_signal(how)
        self.process.wait(60)
        return list(filter(is_alive, family))

    @property
    def output(self):
        return self.log.read_text()

    def ocx(self, *arguments, stdin="", cwd=None, **env):
        command = [*self.prefix, self.program, *map(str, arguments)]
        return subprocess.run(
            command,
            env={name: value for name, value in (self.env | env).items() if value is not None},
            input=stdin,
            capture_output=True,
            text=True,
            cwd=cwd or self.folder,
            timeout=120,
        )

    def problems(self):
        try:
            response = httpx.get(f"{self.url}/healthz", trust_env=False)
        except httpx.TransportError:
            return {"web": ""}
        assert response.status_code == (503 if response.json()["problems"] else 200)
        return response.json()["problems"]

    def await_health(self):
        wait_for(lambda: not self.problems(), "health")

    def part(self, name):
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if re.search(_PARTS[name], " ".join(child.cmdline())):
                    return child
        return None

    def kill(self, name):
        part = wait_for(lambda: self.part(name), name)
        part.kill()
        wait_for(lambda: not is_alive(part))

    @contextmanager
    def without(self, *names):
        """Kills parts, and keeps the supervisor from restarting them until the block ends."""
        for name in names:
            wait_for(partial(self.part, name), name)
        self.process.send_signal(signal.SIGSTOP)
        try:
            for name in names:
                self.kill(name)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def query(self, sql, *values):
        if url := self.env.get("DATABASE_URL"):
            with psycopg.connect(url) as db:
                return db.execute(sql.replace("?", "%s"), values).fetchall()
        with closing(sqlite3.connect(self.data / "ocx.sqlite3", timeout=30)) as db:
            return db.execute(sql, values).fetchall()

    def claim_of(self, run):
        rows = self.query("SELECT claim FROM runs_lease WHERE run_id LIKE ?", f"%/{run}")
        return rows[0][0] if rows else None

    def stalled_pulls(self, repo=None, node="local"):
        """While this lock is held, a run on a new check-in stays claimed and unstarted."""
        return paths.Lock(self.data / f"nodes/{node}/clones/{(repo or self.repo).repository.project_code}.lock")

    def stalled_writes(self):
        """While this lock is held, nothing is pushed or mirrored."""
        return paths.Lock(self.data / f"locks/{self.repo.path.stem}.project")

    def workspaces(self):
        return list(self.scratch.glob("*/*/src"))

    def live_log(self, run):
        return "".join(path.read_text() for path in self.data.glob(f"logs/*/{run}.log"))

    def await_output(self, run, text="waiting"):
        wait_for(lambda: text in self.live_log(run), f"{text} in the log")

    def release(self, run):
        """Lets UNTIL_RELEASED go on."""
        (workspace,) = self.scratch.glob(f"*/{self.claim_of(run)}/src")
        (workspace / "go").touch()

    def ended(self, run):
        (ended,) = wait_for(lambda: self.repo.reports(run, "ended"), f"the end of {run}")
        return ended.fields

    def printed(self, run):
        return self.repo.stored(self.ended(run)["log"]).decode()

    def settle(self):
        """Returns once everything posted so far has been read and acted on."""
        assert self.ended(self.repo.shell("true"))["outcome"] == "succeeded"
