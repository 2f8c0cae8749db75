"""What a pipeline's job leaves, beside what any run does: its steps' times, its tests' results and its artifacts."""

from nodes import wire
from ocxlib.errors import OcxError
from ocxlib.protocol import job_script
from ocxlib.protocol.constants import Outcome
from ocxlib.protocol.jobs import Job
from ocxlib.sandbox.masking import Mask
from ocxlib.sandbox.workspace import Workspace

from . import artifact_files, junit
from .spool import SpoolEntry


def added_to(result: wire.Result, job: Job, entry: SpoolEntry, workspace: Workspace, mask: Mask) -> wire.Result:
    ended, artifacts = result.ended, None
    with entry.output.open() as log:
        sections = [each for each in job_script.sections(log, len(job.steps)) if each.step]
        unready = job_script.unready_service(log) if ended.exit and not sections else ""
    outcome, notes = ended.outcome, [unready, ended.note]
    if sections and sections[-1].exit and ended.exit:
        title = mask.hide_in(job.steps[sections[-1].step - 1].title)
        notes = [f'Step {sections[-1].step}, "{title}", failed.', *notes]
    tests, failures, note = junit.read(workspace, job.reports, mask)
    notes += [note, (tests and tests.failed and f"Tests: {tests.failed:,} failed, {tests.passed:,} passed.") or ""]
    if job.artifacts and outcome != Outcome.STOPPED:
        try:
            with entry.packing(entry.artifacts) as file:
                artifacts, note = artifact_files.pack(workspace, job.artifacts, mask, file)
        except OcxError as error:
            outcome, note = Outcome.FAILED, str(error)
        notes.append(note)
    added = {
        "outcome": outcome,
        "note": " ".join(filter(None, notes)) or None,
        "archive": ended.archive if outcome == Outcome.SUCCEEDED else None,
        "steps": [each.seconds for each in sections if each.seconds is not None],
        "tests": tests,
        "artifacts": artifacts,
    }
    return result.model_copy(update={"ended": ended.model_copy(update=added), "failures": failures})
