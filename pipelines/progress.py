"""Where each job of a pipeline stands. It follows from the pipeline's `started` and its jobs' runs alone."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ocxlib.protocol import graph
from ocxlib.protocol.constants import Outcome
from ocxlib.protocol.jobs import Job, Jobs
from runs import hot_queries
from runs.models import Run

PENDING, SKIPPED = "pending", "skipped"


@dataclass(frozen=True)
class JobState:
    job: Job
    run: Run | None
    status: str
    """Its run's state or outcome, or else `pending` or `skipped`."""
    why: str = ""
    """Why it is skipped."""

    @property
    def ended(self) -> dict[str, Any]:
        return (self.run.ended if self.run else None) or {}


@dataclass(frozen=True)
class Progress:
    states: list[JobState]
    ready: list[JobState]
    is_over: bool

    @property
    def counts(self) -> Counter[str]:
        return Counter(each.status for each in self.states)

    def needed_by(self, job: Job) -> list[JobState]:
        return [each for each in self.states if each.job.group in job.needs]


def of(pipeline: Run, jobs: Jobs, queued: Collection[str] = ()) -> Progress:
    """`queued` are the names of those whose requests are on their way to Fossil."""
    reused = [Run.key_of(pipeline.project_id, job.reused) for job in jobs.jobs if job.reused]
    rows = hot_queries.jobs_of(pipeline.project_id, pipeline.hash)
    rows += Run.objects.filter(pk__in=reused).defer("plan") if reused else []
    runs = {run.job: run for run in rows}
    passed: dict[str, bool | None] = dict.fromkeys(queued)
    passed |= {job.name: not job.left_out for job in jobs.jobs if job.left_out or job.reused}
    passed |= {name: run.outcome == Outcome.SUCCEEDED if run.outcome else None for name, run in runs.items()}
    coming = graph.next_runs(jobs.needs, passed)
    is_halted = bool(pipeline.stop or pipeline.ended)

    def state(job: Job) -> JobState:
        if run := runs.get(job.name):
            return JobState(job, run, run.status)
        if job.reused:  # that run was shunned since
            return JobState(job, None, Outcome.SUCCEEDED)
        if job.name in coming.skipped:
            return JobState(job, None, SKIPPED, f"It needs {coming.skipped[job.name]}, which did not succeed.")
        if job.left_out or (is_halted and job.name not in passed):
            return JobState(job, None, SKIPPED, job.left_out or "The pipeline was stopped first.")
        return JobState(job, None, PENDING)

    states = list(map(state, jobs.jobs))
    ready = [each for each in states if each.job.name in coming.ready and not is_halted]
    return Progress(states, ready, is_over=not (ready or coming.open))
