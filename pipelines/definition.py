"""Read a pipeline's file from its check-in, and settle which of its jobs run this time."""

from functools import lru_cache

from core.accounts import people
from core.mirror.models import Project
from ocxlib import job_artifacts
from ocxlib.fossil import checkins
from ocxlib.protocol import confinement, planner, strict_yaml
from ocxlib.protocol.confinement import Ref
from ocxlib.protocol.constants import AGENT_PREFIX, SERVER, Outcome, Role, State
from ocxlib.protocol.jobs import Job, Jobs
from ocxlib.protocol.pipeline_file import PipelineFile
from ocxlib.protocol.planner import Refusal, Sender
from patterns.models import Pattern
from runs import checks
from runs.models import Run

from . import progress

_parsed = lru_cache(8)(PipelineFile)
_SETTINGS = ("env", "homes", "limits", "node", "packages", "protect")


def file_at(project: Project, path: str, checkin: str) -> PipelineFile:
    """Raises Refusal or OcxError."""
    with project.open() as repository:
        if not (file := checkins.tree(repository, checkin).get(path)):
            raise Refusal(f'Check-in {checkin[:10]} has no file {path}. Check it in, or correct "pipeline".')
        if checkins.sizes(repository, [file])[file.hash] > strict_yaml.LARGEST:
            raise Refusal(f"{path} is larger than {strict_yaml.LARGEST >> 10} KiB. Move long steps into scripts.")
        return _parsed(path, repository.read(file.hash))


def jobs_for(run: Run, checkin: str, ref: Ref) -> Jobs:
    """Raises Refusal or OcxError if the pipeline cannot start."""
    plan = run.planned
    # An attempt must not be judged by a file that it could change.
    file = file_at(run.project, plan.pipeline or "", plan.protect.checkin if plan.protect else checkin)
    lenders = {name: Pattern.active(run.project, name) for name in {job.pattern for job in file.jobs.jobs} if name}
    marks = {}
    for job in file.jobs.jobs:
        file.planned(plan, job, lender := lenders.get(job.pattern or ""))
        if lender and job.pattern != plan.pattern:
            marks[job.name] = _marks(run, job, lender, checkin, ref)
    marks |= _kept(run, checkin, ref, file.jobs) if "retry" in run.request else {}
    jobs = [Job.read(job.fields() | marks.get(job.name, {})) for job in file.jobs.jobs]
    if not any(not job.left_out and not job.needs for job in jobs):  # it must not pass with nothing done
        raise Refusal(f"No job would run. {next(job.left_out for job in jobs if job.left_out)}")
    return Jobs(jobs=jobs, branch=ref.branch, tag=ref.tag)


def _marks(run: Run, job: Job, lender: planner.ActivePattern, checkin: str, ref: Ref) -> dict[str, str]:
    """For a job with another pattern's rights: why it is left out, or why it is refused."""
    if lender.settings and (why := confinement.why_not(lender.settings, ref)):
        return {"left_out": f"It uses the pattern {job.pattern}. {why}"}
    if run.is_for_another_request and (why := _why_not_in_check(run, job, lender)):
        if job.reports and not (run.planned.archive or run.is_of_comparison):  # a test is never passed over
            return {"refusal": f"{why}. Someone who may can run the failed jobs again."}
        if failed := _failed_before(run, job, checkin):  # or asking for the check would make that failure vanish
            return {
                "refusal": f"It failed on this check-in in run {failed[:10]}. Run that pipeline's failed jobs again."
            }
        return {"left_out": f"{why}, and this pipeline runs as a check or a build."}
    is_ours = run.asker == SERVER or run.asker.startswith(AGENT_PREFIX)
    asker = Sender(run.asker, Role.OWN) if is_ours else people.actor(run.project, run.asker).sender
    if not planner.may_ask(asker, lender):
        return {"refusal": f"{run.asker} may not ask for {job.pattern}. Someone who may can run the failed jobs again."}
    return {}


def _why_not_in_check(run: Run, job: Job, lender: planner.ActivePattern) -> str:
    """A check publishes nothing, so of a confined pattern's jobs it runs only the tests."""
    is_confined = lender.settings and (lender.settings.branches or lender.settings.tags)
    # A comparison's attempts could not run that test, so its original must not either.
    if is_confined and (not job.reports or run.planned.archive or run.is_of_comparison):
        return f"It uses the confined pattern {job.pattern}"
    # OCX asks for a change's check by itself, and any developer can edit the file.
    if run.asker == SERVER and not planner.may_ask(Sender("", Role.DEVELOPER), lender):
        return f"Not every developer may ask for {job.pattern}"
    return ""


def _failed_before(run: Run, job: Job, checkin: str) -> str:
    """The job's last run on this check-in, if that failed and this pipeline is to judge the check-in alone."""
    if run.planned.archive or run.is_of_comparison:
        return ""
    runs = Run.objects.filter(project=run.project_id, shunned=False)
    pipelines = runs.filter(pattern=run.pattern, job="", started__checkin=checkin).values("hash")
    judged = runs.filter(cause__in=pipelines, job=job.name, outcome__in=(Outcome.SUCCEEDED, Outcome.FAILED))
    last = judged.order_by("position").last()
    return last.hash if last and last.outcome == Outcome.FAILED else ""


def _kept(run: Run, checkin: str, ref: Ref, jobs: Jobs) -> dict[str, dict[str, str]]:
    """By the jobs' names: the runs of the earlier pipeline that stand for them, or why they were left out of it."""
    earlier = Run.objects.filter(pk=Run.key_of(run.project_id, run.request["retry"]), pattern=run.pattern).first()
    if not (earlier and earlier.state == State.ENDED and earlier.has_jobs):
        raise Refusal(f'"retry" names no ended pipeline of {run.pattern}. Ask for a fresh run.')
    if earlier.outcome == Outcome.SUCCEEDED:
        raise Refusal('That pipeline has no failed job. Leave "retry" out, to run all its jobs again.')
    if earlier.started["checkin"] != checkin:
        raise Refusal(f'That pipeline ran on check-in {earlier.started["checkin"][:10]}. Give it as "checkout".')
    kept = {job.name: {"left_out": job.left_out} for job in earlier.jobs.jobs if job.left_out}
    is_alike = all(earlier.request.get(name) == run.request.get(name) for name in _SETTINGS)
    if not is_alike or earlier.started.get("pattern_version") != run.planned.pattern_version:
        return kept
    if (earlier.jobs.branch, earlier.jobs.tag) != (ref.branch, ref.tag):  # its programs were told of those
        return kept
    since = Run.objects.filter(project=run.project, pattern=run.pattern, position__gt=earlier.position, job="")
    if since.filter(started__checkin=checkin).exists():  # a job that passed then may have failed there
        return kept
    needed = {group for job in jobs.jobs for group in job.needs}
    for each in progress.of(earlier, earlier.jobs).states:
        digest = str(each.ended.get("artifacts", "")) if each.job.group in needed else ""
        is_whole = not digest or job_artifacts.path_of(run.project_id, digest).exists()
        if each.run and each.status == Outcome.SUCCEEDED and is_whole and checks.has_active_pattern(each.run):
            kept[each.job.name] = {"reused": each.run.hash}
    return kept
