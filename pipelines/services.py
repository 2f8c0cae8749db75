"""What a person can do with a pipeline, beside what they can do with any run."""

from core.accounts.people import Actor
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import Outcome
from runs import services as runs
from runs.models import Run


def find(actor: Actor, run: str) -> Run:
    """A pipeline that has started, by its own id or by that of one of its jobs."""
    found = runs.find(actor, run)
    found = runs.find_with_output(actor, found.cause if found.job else found.hash)
    if not found.has_jobs:
        what = "has not started any job" if found.is_pipeline else "is no pipeline"
        raise OcxError(f"Run {found.hash[:10]} {what}. Ask `status` about it.")
    return found


def may_retry(pipeline: Run) -> bool:
    return pipeline.has_jobs and pipeline.outcome not in ("", Outcome.SUCCEEDED)


def retry(actor: Actor, run: Run) -> Run:
    """Asks for the pipeline again on the same check-in, without the jobs that succeeded."""
    pipeline = find(actor, run.hash)
    if not may_retry(pipeline):
        why = "has no failed job. Ask for a new run" if pipeline.ended else "has not ended. Wait, or stop it"
        raise OcxError(f"Pipeline {pipeline.hash[:10]} {why}.")
    return runs.again(actor, pipeline, retry=pipeline.hash, checkout=pipeline.jobs.tag or pipeline.started["checkin"])
