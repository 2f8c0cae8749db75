"""What a run's page shows of a pipeline or a job. It reaches this by name, since `runs` may not import `pipelines`."""

import tarfile
from contextlib import suppress
from itertools import islice
from typing import Any

from django import template

from core.accounts.people import Actor
from ocxlib.errors import NotFound, OcxError
from ocxlib.protocol.constants import Outcome
from ocxlib.protocol.strict_json import storable
from pipelines import drawing, failures, progress, services, steps
from runs import logs
from runs import services as runs
from runs.models import Run

register = template.Library()
register.filter("may_retry", services.may_retry)
LISTED_FILES = 100
_FAILURES_ON_PIPELINE, _JOBS_WITH_FAILURES = 10, 10


@register.simple_tag
def pipeline_of(actor: Actor, job: Run) -> Run | None:
    return Run.objects.visible_to(actor).filter(pk=Run.key_of(job.project_id, job.cause)).first() if job.job else None


@register.inclusion_tag("pipelines/_pipeline.html")
def pipeline_panel(actor: Actor, run: Run) -> dict[str, Any]:
    try:
        states = progress.of(run, run.jobs).states
    except OcxError as error:
        return {"error": error}
    shown = [each for each in states if each.run and each.run.shows_output_to(actor)]
    tested = [each.ended["tests"] for each in shown if "tests" in each.ended]
    failing = [each.run for each in shown if each.run and each.ended.get("tests", {}).get("failed")]
    return {
        "actor": actor,
        "project": actor.project,
        "drawing": drawing.of(states),
        "box_width": drawing.WIDTH,
        "noted": [each for each in states if each.why or each.status not in ("pending", "running", Outcome.SUCCEEDED)],
        "counts": tested and {name: sum(each[name] for each in tested) for name in ("failed", "passed", "skipped")},
        "failing": [(job, failures.of(job)[:_FAILURES_ON_PIPELINE]) for job in failing[:_JOBS_WITH_FAILURES]],
        "more_failing": len(failing[_JOBS_WITH_FAILURES:]),
        "stored": [each.run for each in shown if "artifacts" in each.ended],
    }


@register.inclusion_tag("pipelines/_job.html")
def job_panel(actor: Actor, run: Run) -> dict[str, Any]:
    context = {"project": actor.project, "run": run, "failed": failures.of(run)} | _artifacts(run)
    if run.plan and (job := run.planned.job):
        with suppress(OcxError), logs.open_log(run) as log:  # it may have been shunned
            context["steps"] = steps.of(run, job, log)
    return context


def _artifacts(run: Run) -> dict[str, Any]:
    if "artifacts" not in (run.ended or {}):
        return {}
    try:
        with tarfile.open(path := runs.artifacts_of(run), "r:") as tar:
            files = [(storable(each.name), each.size, each.isreg()) for each in islice(tar, LISTED_FILES + 1)]
    except (NotFound, tarfile.TarError) as error:
        return {"no_artifacts": error}
    return {"files": files[:LISTED_FILES], "has_more_files": len(files) > LISTED_FILES, "size": path.stat().st_size}


@register.filter
def shortened(name: str) -> str:
    """To fit its box. The end stays, since that is where the jobs of a matrix differ."""
    return name if len(name) <= 23 else f"{name[:8]}…{name[-14:]}"
