"""Take a pipeline from its request to its one `ended`. Each step follows from Fossil, so a crash repeats no job."""

import json

from core.mirror import outbox
from core.mirror.conversation import Topic, own_thread
from core.mirror.models import Outgoing
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil.cards import name_of
from ocxlib.protocol import job_planner, post_text
from ocxlib.protocol.constants import SERVER, Outcome, State
from ocxlib.protocol.jobs import Jobs
from ocxlib.protocol.messages import Ended, Request, Started
from ocxlib.protocol.planner import Refusal
from runs import logs, refs, rights, transitions
from runs.models import Run

from . import definition, progress, summary


def advance(run: Run) -> None:
    """The caller holds a transaction."""
    try:
        if run.state == State.RUNNING:
            _continue(run, run.jobs, run.started["checkin"])
        elif not (run.held or transitions.is_started(run)):
            _begin(run)
    except Busy:
        raise
    except (Refusal, OcxError) as error:
        outcome = Outcome.FAILED if run.state == State.RUNNING else Outcome.REFUSED
        transitions.end(run, Ended(run=run.hash, outcome=outcome, note=str(error)))


def _begin(run: Run) -> None:
    if why := rights.lapse(run):
        raise Refusal(why)
    plan = run.planned
    checkin, ref = refs.resolve(run.project, plan)
    jobs = definition.jobs_for(run, checkin or "", ref)
    if plan.archive:
        job_planner.builder(jobs, plan.archive)
    file = run.pack(json.dumps(jobs.fields(), indent=1).encode())
    started = Started(
        run=run.hash,
        command=[],
        limits=plan.limits.model_dump(exclude_none=True),
        checkin=checkin,
        pattern_version=plan.pattern_version,
        jobs=name_of(file),
    )
    transitions.report_start(run, started, SERVER, [file])
    _ask(run, jobs, checkin or "", progress.of(run, jobs))


def _continue(run: Run, jobs: Jobs, checkin: str) -> None:
    prefix = _key(run, "")
    keys = Outgoing.objects.filter(project=run.project, key__startswith=prefix).values_list("key", flat=True)
    now = progress.of(run, jobs, [jobs.jobs[int(key.removeprefix(prefix))].name for key in keys])
    _ask(run, jobs, checkin, now)
    if now.is_over:
        transitions.end(run, summary.ended(run, jobs, now), log=summary.log(run, now))
    else:
        logs.append(run, 0, summary.lines_so_far(run, now))


def _key(run: Run, number: int | str) -> str:
    return f"job/{run.hash}/{number}"


def _ask(run: Run, jobs: Jobs, checkin: str, now: progress.Progress) -> None:
    """On a thread of their own, so that the pipeline's thread has only its request and its answer."""
    if not now.ready:
        return
    plan = run.planned
    title = f"Jobs of {run.pattern} in {run.asked_at:%Y-%m}"
    root = own_thread(run.project, title, f"The jobs of the pipeline {post_text.as_text(run.pattern)}, for OCX.\n")
    builder = job_planner.builder(jobs, plan.archive) if plan.archive else None
    for each in now.ready:
        inputs = [need.ended["artifacts"] for need in now.needed_by(each.job) if "artifacts" in need.ended]
        fields = {"pattern": each.job.pattern or run.pattern, "job": each.job.name, "checkout": checkin}
        given: dict[str, object] = {
            "tag": jobs.tag,
            "inputs": list(dict.fromkeys(reversed(inputs)))[::-1],  # a repeated one keeps its last place, where it wins
            "asker": run.asker,
            "cause": run.hash,
        }
        if each.job is builder:
            given |= {"archive": plan.archive, "packages": run.request.get("packages")}
        request = Request.read(fields | {name: value for name, value in given.items() if value})
        reply = Topic(root, on_ticket=False).reply(root, SERVER, post_text.post(request))
        outbox.add(run.project, reply, key=_key(run, jobs.jobs.index(each.job)))
