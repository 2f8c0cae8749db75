"""The periodic task of the server's Celery worker. The sync worker sends it every two seconds."""

from functools import partial

from changes import controller as changes
from core.celery import app, one_at_a_time
from core.mirror import heartbeat, statistics, sync
from core.mirror.models import Outgoing, Project
from core.project_threads import ProjectThreads
from gitbridge import tasks as git
from nodes import placement, registry
from nodes.node_api import critic_relay
from ocxlib.retries import attempt
from ops import cleanup
from ops import tasks as notifications
from pipelines import scheduler
from runs import leases, logs, schedules, transitions, trials

from . import silent_changes

_threads = ProjectThreads()


@app.task(name="ocxweb.sweep")
@one_at_a_time
def sweep() -> None:
    """What time alone brings about."""
    heartbeat.beat(heartbeat.WORKER)
    for project in Project.all_ready():
        _threads.run(project.name, partial(sweep_project, project))
    attempt(sweep_server)
    silent_changes.publish()


def sweep_project(project: Project) -> None:
    leases.take_back_if_held_up(project)
    placement.wake(transitions.advance_due(project, scheduler.advance))
    placement.wake(leases.expire(project))
    schedules.start_due(project)
    logs.prune(project)
    registry.copy_pages(project)
    registry.revoke_removed(project)
    if Outgoing.objects.filter(project=project, fault="").exists():
        sync.catch_up(project)
    changes.advance(project)  # last, since a merge may take a while


def sweep_server() -> None:
    projects = Project.all_ready()
    statistics.analyze_if_grown(projects)
    trials.expire()
    critic_relay.expire()
    notifications.send_due()
    git.send_due(projects)
    cleanup.sweep()
