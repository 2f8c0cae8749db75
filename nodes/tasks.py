from core.celery import app
from ocxlib.protocol.planner import Plan
from runs import trials

from . import placement


@app.task(name=trials.OFFER_TASK)
def offer_trials() -> None:
    placement.wake([Plan.read(trial.plan) for trial in trials.waiting(lambda plan: True)])
