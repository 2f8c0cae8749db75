"""The periodic task of the server's Celery worker. The sync worker sends it every two seconds."""

from core.celery import app
from core.mirror import heartbeat, sync
from core.mirror.models import Outgoing, Project
from nodes import placement, registry
from nodes.node_api import critic_relay
from ops import cleanup, delivery
from runs import leases, logs, transitions, trials


@app.task(name="ocxweb.sweep")
def sweep() -> None:
    heartbeat.beat(heartbeat.WORKER)
    do_what_is_due()


def do_what_is_due() -> None:
    """What time alone brings about."""
    for project in Project.all_ready():
        placement.wake(transitions.advance_due(project))
        placement.wake(leases.expire(project))
        logs.prune(project)
        registry.copy_pages(project)
        registry.revoke_removed(project)
        if Outgoing.objects.filter(project=project, fault="").exists():
            sync.catch_up(project)
    trials.expire()
    critic_relay.expire()
    delivery.sweep()
    cleanup.sweep()
