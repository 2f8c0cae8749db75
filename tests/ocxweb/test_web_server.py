"""The web process's watchdog. With one web process there is no master of gunicorn's to watch it."""

import signal
import subprocess
import sys

_PROGRAM = """
import asyncio, time
from core.cli import load_django
load_django()
from gunicorn.app.wsgiapp import WSGIApplication
from ocxweb import web_server

async def application(scope, receive, send):
    pass

def load(self):
    self.cfg.set("timeout", 5)
    return application

def run(self, run=web_server._WebWorker.run):
    self.loop.call_later(7, lambda: print("served", flush=True) or time.sleep(600))
    run(self)

WSGIApplication.load, web_server._WebWorker.run = load, run
web_server._run_without_master(web_server._gunicorn())
"""


def test_it_ends_once_its_event_loop_is_stuck_and_not_before(tmp_path, monkeypatch):
    monkeypatch.setenv("OCX_DATA", str(tmp_path))
    ended = subprocess.run([sys.executable, "-c", _PROGRAM], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout) == (-signal.SIGALRM, "served\n"), ended.stderr
