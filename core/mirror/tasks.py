from ocxweb import prepared
from ocxweb.celery import app

from . import pulse, signals
from .models import Outgoing, Project
from .sync import catch_up

_unsent = prepared.rows(lambda project: Outgoing.objects.filter(project=project, fault="").values_list("pk")[:1])


@app.task(name="ocxweb.sweep")
def sweep() -> None:
    pulse.beat(pulse.WORKER)
    for project in Project.all_ready():
        signals.sweep.send(project)
        if _unsent(project):
            catch_up(project)
