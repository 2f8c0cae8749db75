from ocxweb.celery import app

from . import pulse, signals
from .models import Outgoing, Project
from .sync import catch_up


@app.task(name="ocxweb.sweep")
def sweep() -> None:
    pulse.beat(pulse.WORKER)
    for project in Project.attached():
        if project.ready:
            signals.sweep.send(project)
            if Outgoing.objects.filter(project=project, fault="").exists():
                catch_up(project)
