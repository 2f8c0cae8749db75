"""A job's steps, each with its time and its part of the log."""

from dataclasses import dataclass
from typing import BinaryIO

from ocxlib.protocol import job_script
from ocxlib.protocol.constants import Outcome, State
from ocxlib.protocol.jobs import Job
from runs.models import Run

from .progress import PENDING, SKIPPED


@dataclass(frozen=True)
class StepState:
    number: int
    """0 stands for the start of the services."""
    title: str
    script: str
    status: str
    seconds: float | None


def of(run: Run, job: Job, log: BinaryIO) -> list[StepState]:
    sections = {each.step: each for each in job_script.sections(log, len(job.steps))}
    times = dict(enumerate((run.ended or {}).get("steps", []), 1))
    last = max([*sections, *times]) if run.started else -1

    def state(number: int, title: str, script: str) -> StepState:
        section = sections.get(number)
        if number > last:
            status = SKIPPED if run.ended else PENDING
        elif number < last or (section and section.exit == 0):
            status = Outcome.SUCCEEDED
        else:
            status = run.outcome or (Outcome.FAILED if section and section.exit else State.RUNNING)
        return StepState(number, title, script, status, times.get(number, section.seconds if section else None))

    before = [state(0, "Set-up", "")] * bool(job.services or sections[0].end)
    return before + [state(number, step.title, step.run) for number, step in enumerate(job.steps, 1)]
