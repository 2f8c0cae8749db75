from core import compiled_queries
from core.celery import app

from . import heartbeat, signals
from .models import Outgoing, Project
from .sync import catch_up

_unsent = compiled_queries.rows(
    lambda project: Outgoing.objects.filter(project=project, fault="").values_list("pk")[:1]
)


@app.task(name="ocxweb.sweep")
def sweep() -> None:
    heartbeat.beat(heartbeat.WORKER)
    for project in Project.all_ready():
        signals.sweep.send(project)
        if _unsent(project):
            catch_up(project)
