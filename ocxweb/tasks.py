"""The periodic task of the server's Celery worker. The sync worker sends it every two seconds, or ten at rest."""

import threading
import time
from functools import partial
from typing import NoReturn

from changes import controller as changes
from comparisons import receivers as comparisons
from core.accounts import enrollment, passwords
from core.celery import app, one_at_a_time
from core.mirror import heartbeat, statistics, sync, transactions
from core.mirror.models import Outgoing, Project
from core.project_threads import ProjectThreads
from gitbridge import tasks as git
from nodes import hot_queries as node_queries
from nodes import placement, redis_users, registry
from nodes.node_api import critic_relay
from ocxlib import broker
from ocxlib.retries import attempt
from ops import cleanup
from ops import tasks as notifications
from pipelines import scheduler
from runs import lease_expiry, leases, logs, schedules, transitions, trials

from . import hot_queries, status_polling

_PAUSE_SECONDS = 2

_threads, _has_swept = ProjectThreads(), threading.Event()
_swept: dict[str, object] = {}


@app.task(name="ocxweb.sweep")
@one_at_a_time
def sweep() -> None:
    """What time alone brings about."""
    _has_swept.set()
    heartbeat.beat(heartbeat.WORKER)
    projects = Project.all_ready()
    for project in worth_sweeping(projects, int(time.time() // 60)):
        _threads.run(project.name, partial(_sweep_or_retry, project))
    attempt(redis_users.update)  # Redis forgets its users when it restarts
    attempt(sweep_server)
    status_polling.publish(projects)


def sweep_while_redis_fails() -> NoReturn:
    while True:
        _has_swept.clear()
        if not _has_swept.wait(heartbeat.RESTING_SECONDS + _PAUSE_SECONDS):
            while attempt(partial(broker.write_error, app)):
                attempt(sweep)
                time.sleep(_PAUSE_SECONDS)


def worth_sweeping(projects: list[Project], minute: int) -> list[Project]:
    """A project at rest is swept once an hour, or as each minute begins if it has a schedule."""
    busy, scheduled = set(hot_queries.projects_with_work()), set(hot_queries.projects_with_schedules())
    nodes = {page.version for page in registry.pages_at_home()}  # each project has copies
    nodes |= {status.digest for status in node_queries.statuses()}  # and users
    for project in projects:
        state = project.cursor, project.generation, nodes, minute if project.name in scheduled else minute // 60
        if project.name in busy or _threads.is_busy(project.name):
            _swept.pop(project.name, None)  # so that it is swept once more afterwards
        elif _swept.get(project.name) != state:
            _swept[project.name] = state
            busy.add(project.name)
    return [project for project in projects if project.name in busy]


def _sweep_or_retry(project: Project) -> None:
    try:
        sweep_project(project)
    except Exception:
        _swept.pop(project.name, None)
        raise


def sweep_project(project: Project) -> None:
    leases.take_back_if_held_up(project)
    placement.wake(transitions.advance_due(project, scheduler.advance))
    placement.wake(lease_expiry.expire(project))
    schedules.start_due(project)
    logs.prune(project)
    registry.copy_pages(project)
    registry.revoke_removed(project)
    if Outgoing.objects.filter(project=project, fault="").exists():
        sync.catch_up(project)
    changes.advance(project)  # late, since a merge may take a while
    if not project.held_up:
        registry.update_users(project)
    if hot_queries.due_comparisons(project):  # a mirror pass was cut off before it came to them
        with sync.at_rest(project), transactions.of(project):
            comparisons.advance_due(project)


def sweep_server() -> None:
    attempt(enrollment.finish_removals)
    attempt(passwords.finish_changes)
    projects = Project.all_ready()
    statistics.analyze_if_grown(projects)
    trials.expire()
    critic_relay.expire()
    notifications.send_due()
    git.send_due(projects)
    cleanup.sweep()
