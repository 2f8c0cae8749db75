import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from core.celery import app, hand_on, one_at_a_time, send
from core.mirror.models import Project
from core.project_threads import ProjectThreads
from ocxlib import OCX_COMMAND
from ocxlib.retries import attempt

from . import following, jobs, mirroring, remotes

_IMPORTS_AT_ONCE, _PATIENCE_SECONDS = 4, 15

_importers, _mirrors = ThreadPoolExecutor(_IMPORTS_AT_ONCE), ProjectThreads()


@app.task(name="gitbridge.run_imports")
@one_at_a_time
def run_imports() -> None:
    """One after another, which spares memory. If one takes long, the next sweep begins the rest beside it."""
    wait([_importers.submit(attempt, _run_queued)], _PATIENCE_SECONDS)


def _run_queued() -> None:
    """In a child process, which returns its memory when it ends, and does not compete for the worker's interpreter."""
    if jobs.queued():
        subprocess.run([*OCX_COMMAND, "project", "job"], stdin=subprocess.DEVNULL)


@app.task(name="gitbridge.push_mirrors")
@one_at_a_time
def push_mirrors() -> None:
    for project in filter(mirroring.is_due, Project.all_ready()):
        _mirrors.run(project.name, partial(mirroring.push, project))


def send_imports() -> None:
    """For one that was just queued, so that it need not wait for the sweep."""
    send(run_imports.name)


def send_due(projects: list[Project]) -> None:
    with_remotes = remotes.projects()
    projects = [project for project in projects if project.name in with_remotes]
    for project in projects:
        following.queue_if_due(project.name)
    if jobs.queued():
        hand_on(run_imports.name)
    if any(map(mirroring.is_due, projects)):
        hand_on(push_mirrors.name)
