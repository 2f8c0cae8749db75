import subprocess

from core.celery import app, one_at_a_time, send
from ocxlib import OCX_COMMAND

from . import jobs


@app.task(name="gitbridge.run_imports")
@one_at_a_time
def run_imports() -> None:
    """In a child process, which returns its memory when it ends, and does not compete for the worker's interpreter."""
    if jobs.queued():
        subprocess.run([*OCX_COMMAND, "project", "job"], stdin=subprocess.DEVNULL)


def send_due() -> None:
    if jobs.queued():
        send(run_imports.name)
