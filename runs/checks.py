"""Find the run that has already checked a check-in, so that a stage or a merge need not ask for it again."""

from core.mirror.models import Artifact, Project
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import checkins
from ocxlib.protocol import planner
from ocxlib.protocol.confinement import Ref
from ocxlib.protocol.constants import SERVER, Outcome, Role, State
from patterns.models import Pattern

from . import refs, superseding
from .models import Run

PLAIN_FIELDS = {"pattern", "checkout", "asker", "cause", "manual", "scheduled", "retry"}
"""The fields of a request that change nothing but the check-in. Any other may change the result."""


def same_runs(project: Project, pattern: str, checkin: str, tag: str | None = None) -> list[Run]:
    """The runs that do just what a new request for this pattern, check-in and tag would do. The newest first."""
    active = Pattern.active(project, pattern)
    made = Artifact.objects.filter(project=project, hash=checkin).first()
    try:
        fields = {"pattern": pattern, "checkout": checkin, "tag": tag}
        plan = planner.plan(fields, planner.Sender(SERVER, Role.OWN), active)
        _, ref = refs.resolve(project, plan)
    except Busy:
        raise
    except (planner.Refusal, OcxError):
        return []
    if not made:
        return []
    with project.open() as repository:  # a run from before a move to another branch had another OCX_BRANCH
        since = max(made.position, checkins.branched_at(repository, checkin) << 32)
    later = Run.objects.filter(project=project, pattern=pattern, position__gt=since, shunned=False, refusal="")
    on_it = later.filter(started__checkin=checkin) | later.filter(state=State.WAITING, plan__checkout=checkin)
    return [
        run
        for run in on_it.order_by("-position")
        if run.request.keys() <= PLAIN_FIELDS | {"tag"}
        and run.plan
        and run.planned.pattern_version == plan.pattern_version
        and _has_tag_of(run.planned, checkin, ref)
        and all(map(has_active_pattern, _lent_jobs(run)))
    ]


def _lent_jobs(run: Run) -> list[Run]:
    """Those that ran with another pattern's rights, in this pipeline or in one that it continues."""
    if not run.has_jobs:
        return []
    earlier = Run.objects.filter(pk=Run.key_of(run.project_id, run.request.get("retry", ""))).first()
    reused = [job for job in _lent_jobs(earlier) if job.outcome == Outcome.SUCCEEDED] if earlier else []
    return [*run.job_runs.exclude(pattern=run.pattern).filter(started__isnull=False), *reused]


def has_active_pattern(run: Run) -> bool:
    """Whether it started with the version of its pattern that is active now."""
    active = Pattern.active(run.project, run.pattern)
    return bool(active and active.version == run.started.get("pattern_version"))


def _has_tag_of(plan: planner.Plan, checkin: str, ref: Ref) -> bool:
    name = plan.tag or plan.checkout or ""
    return name == ref.tag if ref.tag else not plan.tag and (name == ref.branch or checkin.startswith(name))


def reusable(project: Project, pattern: str, checkin: str, tag: str | None = None) -> Run | None:
    """A run that has passed, or that is under way and will be left to finish. None if the last verdict is a failure."""
    for run in same_runs(project, pattern, checkin, tag):
        if run.outcome == Outcome.FAILED or run.planned.user or run.planned.person:  # those two answer their thread
            return None
        if run.on_ticket:  # not everyone who reviews may read it
            continue
        if run.outcome == Outcome.SUCCEEDED:
            return run
        if not (run.outcome or run.stop or run.held or superseding.may_cancel(run)):
            return run
    return None
