"""What earlier runs say: how a check stands on a branch, and how long a run usually takes."""

from statistics import median

from django.db.models import OuterRef, Subquery

from core.mirror.models import Project
from ocxlib.fossil import checkins
from ocxlib.protocol.constants import SERVER, Outcome
from patterns.models import Pattern

from .models import Run, RunQuerySet

FAILURES = (Outcome.FAILED, Outcome.LOST, Outcome.REFUSED)
_RECENT_RUNS, _SAMPLES = 300, 10


def verdicts(project: str, pattern: str | OuterRef, branch: str) -> RunQuerySet:
    """The deciding one first. Repeating an old check-in's run says nothing about the branch as it is now."""
    found = Run.objects.filter(project=project, pattern=pattern, checkin_branch=branch, is_verdict=True, shunned=False)
    return found.order_by("-checkin_position", "-position")


def failing_on_main(project: Project) -> list[str]:
    """The keys of the runs that make a pattern red: on the main branch, or with no checkout if it has none."""
    with project.open() as repository:
        main = checkins.main_branch(repository)
    on_main, without = (
        Subquery(verdicts(project.name, OuterRef("name"), branch).values("key")[:1]) for branch in (main, "")
    )
    pairs = Pattern.objects.filter(project=project).values_list(on_main, without)
    runs = Run.objects.filter(pk__in=[key for pair in pairs for key in pair if key]).order_by("position")
    latest = {pattern: (key, outcome) for pattern, key, outcome in runs.values_list("pattern", "key", "outcome")}
    return [key for key, outcome in latest.values() if outcome in FAILURES]


def failures_fixed_by(run: Run, most: int) -> list[Run]:
    """The unbroken row of failures on its branch that this success has ended, the latest first."""
    if not run.is_verdict or run.outcome != Outcome.SUCCEEDED:
        return []
    line, fixed = iter(verdicts(run.project_id, run.pattern, run.checkin_branch)[: most + 1]), []
    if next(line, None) == run:
        while (earlier := next(line, None)) and earlier.outcome in FAILURES:
            fixed.append(earlier)
    return fixed


def repeats_scheduled_failure(run: Run) -> bool:
    """Whether its schedule's last run failed in the same way on the same check-in, with no success there since."""
    if "scheduled" not in run.request or run.outcome not in FAILURES:
        return False
    earlier = Run.objects.filter(project=run.project_id, pattern=run.pattern, position__lt=run.position, job="")
    of_schedule = earlier.filter(cause=run.cause, sent_by=SERVER).exclude(outcome=Outcome.STOPPED)
    last = of_schedule.order_by("-position").first()
    if not last or (last.outcome, last.checkin) != (run.outcome, run.checkin):
        return False
    passed = earlier.filter(position__gt=last.position, checkin=run.checkin, outcome=Outcome.SUCCEEDED)
    return last.ended.get("note") == run.ended.get("note") and not passed.exists()


def is_last_word(run: Run) -> bool:
    """Whether no later run has taken the place of this ended one."""
    if run.is_verdict:
        return verdicts(run.project_id, run.pattern, run.checkin_branch).first() == run
    later = Run.objects.filter(project=run.project_id, pattern=run.pattern, position__gt=run.position, job="")
    return not (later.filter(thread=run.thread) if run.started else later.filter(principal=run.principal)).exists()


def usual_seconds(run: Run) -> float | None:
    """The median of the last successes of its pattern, or of the same job."""
    earlier = Run.objects.filter(project=run.project_id, pattern=run.pattern, position__lt=run.position)
    recent = earlier.order_by("-position").values("pk")[:_RECENT_RUNS]
    alike = Run.objects.filter(pk__in=recent, job=run.job, outcome=Outcome.SUCCEEDED).order_by("-position")
    times = [each for each in alike.values_list("ended__seconds", flat=True)[:_SAMPLES] if each is not None]
    return median(times) if times and run.pattern else None
