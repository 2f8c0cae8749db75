from typing import Annotated

from core.accounts.people import Actor
from core.tools.registry import tool
from ocxlib.tools.toolkit import Record, about
from runs import blocked_hosts
from runs import services as runs
from runs.schemas import RunRecord

from . import failures, progress, services

PipelineId = Annotated[str, about("The id of a pipeline's run, or of one of its jobs.")]
_NAMED_FAILURES = 20


class FailedTest(Record):
    test: str
    message: str
    standing: failures.Standing = about("Against the main branch.")


class JobRecord(Record):
    name: str
    status: str = about("Its run's state or outcome, or else pending or skipped.")
    needs: list[str]
    run: str | None = about("Give it to `log`.")
    note: str | None
    seconds: float | None
    tests: dict[str, int] | None = about("How many passed, failed and were skipped.")
    failures: list[FailedTest] = about(f"The first {_NAMED_FAILURES}. The job's page has all.")
    has_artifacts: bool


class Pipeline(Record):
    run: RunRecord
    jobs: list[JobRecord]
    blocked: list[str] = about("The hosts that its ended jobs were kept from reaching.")


@tool()
def read_pipeline(actor: Actor, run: PipelineId) -> Pipeline:
    """Read a pipeline's jobs, with their outcomes and failed tests."""
    found = services.find(actor, run)
    states = progress.of(found, found.jobs).states
    jobs = [_record(actor, each) for each in states]
    return Pipeline(run=RunRecord.of(found, actor), jobs=jobs, blocked=blocked_hosts.named(actor, found))


def _record(actor: Actor, state: progress.JobState) -> JobRecord:
    job, tests = state.run, state.ended.get("tests")
    failed = failures.of(job)[:_NAMED_FAILURES] if job and job.shows_output_to(actor) else []
    return JobRecord(
        name=state.job.name,
        status=state.status,
        needs=state.job.needs,
        run=job.hash if job else None,
        note=(job.note_for(actor) if job else state.why) or None,
        seconds=state.ended.get("seconds"),
        tests={name: tests[name] for name in ("passed", "failed", "skipped")} if tests else None,
        failures=[
            FailedTest(test=each.failure.test, message=each.failure.message, standing=each.standing) for each in failed
        ],
        has_artifacts="artifacts" in state.ended,
    )


@tool(writes=True)
def retry(actor: Actor, run: PipelineId) -> RunRecord:
    """Run an ended pipeline's failed and skipped jobs again, on the same check-in. It returns the new pipeline."""
    return RunRecord.of(services.retry(actor, runs.find(actor, run)))
