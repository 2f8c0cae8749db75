"""What a pipeline's jobs add up to: its outcome, its note, and its log."""

from core.mirror.models import Artifact
from ocxlib.errors import suppress_lasting
from ocxlib.protocol import job_planner, output, post_text
from ocxlib.protocol.constants import Outcome
from ocxlib.protocol.jobs import Jobs
from ocxlib.protocol.messages import Ended
from runs import logs
from runs.models import Run

from .progress import SKIPPED, JobState, Progress

_WORST_FIRST = (Outcome.FAILED, Outcome.LOST, Outcome.REFUSED, Outcome.STOPPED)
_QUOTED_JOBS = 5


def ended(run: Run, jobs: Jobs, now: Progress) -> Ended:
    counts = now.counts
    outcome = next((each for each in _WORST_FIRST if counts[each]), Outcome.SUCCEEDED)
    tally = [f"{counts[word]} {word}" for word in (*_WORST_FIRST, Outcome.SUCCEEDED, SKIPPED) if counts[word]]
    note = f"Jobs: {', '.join(tally)}."
    if run.stop and counts[Outcome.SUCCEEDED] < len(now.states):
        outcome, note = Outcome.STOPPED, f"{run.stop} {note}"
    elif names := [each.job.name for each in now.states if each.status in _WORST_FIRST]:
        note += f" See {post_text.listed(names, 5)}."
    archive = None
    if run.planned.archive and outcome == Outcome.SUCCEEDED:
        builder = job_planner.builder(jobs, run.planned.archive)
        archive = next(each.ended.get("archive") for each in now.states if each.job is builder)
    return Ended.read({"run": run.hash, "outcome": outcome, "note": note, "archive": archive})


def lines_so_far(run: Run, now: Progress) -> bytes:
    """In the order in which the jobs ended, so that it only ever grows."""
    over = {each.run.ended_hash: each for each in now.states if each.run and each.run.ended}
    reports = Artifact.objects.filter(project=run.project_id, hash__in=over).order_by("position")
    return "".join(_line(over[name]) for name in reports.values_list("hash", flat=True)).encode()


def log(run: Run, now: Progress) -> bytes:
    skipped = [f"{each.job.name}: skipped\n" for each in now.states if each.status == SKIPPED]
    bad = [each.run for each in now.states if each.run and each.status in _WORST_FIRST and not run.stop]
    return lines_so_far(run, now) + "".join([*skipped, *map(_end_of, bad[:_QUOTED_JOBS])]).encode()


def _line(state: JobState) -> str:
    took = f" after {state.ended['seconds']:.1f} s" if "seconds" in state.ended else ""
    earlier = ", in an earlier pipeline" * bool(state.job.reused)
    return f"{state.job.name}: {state.status}{took}{earlier} (run {state.run.hash[:10] if state.run else ''})\n"


def _end_of(job: Run) -> str:
    """Its note comes last, since a post shows only a log's end."""
    tail = ""
    with suppress_lasting(), logs.open_log(job) as file:  # it may have been shunned
        file.seek(max(file.seek(0, 2) - 4 * output.TAIL_BYTES, 0))
        tail = output.last_lines(file.read())
    blocked = f" Blocked hosts: {', '.join(job.ended['blocked'])}." if job.ended.get("blocked") else ""
    quoted = f"\nThe end of the output of {job.job}:\n{tail}\n" if tail else ""
    return f"{quoted}\n{job.job}: {job.ended.get('note', '')}{blocked}\n"
