"""The files of a check-in that make up a task's check, and that an attempt must therefore not replace."""

from contextlib import suppress

from core.mirror.models import Project
from ocxlib.errors import suppress_lasting
from ocxlib.fossil import checkins
from ocxlib.protocol import protected_files
from ocxlib.protocol.planner import Refusal
from patterns.models import Pattern
from pipelines import definition


def of(project: Project, check: str, checkout: str | None = None) -> list[str]:
    active = Pattern.active(project, check)
    if not (active and (pattern := active.settings)):
        return []
    if not pattern.pipeline:
        return protected_files.scripts_of(pattern.command or [])
    scripts = [pattern.pipeline]
    with suppress(Refusal), suppress_lasting():  # the check itself is then refused, with the cause
        with project.open() as repository:
            checkin = checkins.resolve(repository, checkout)
        for job in definition.file_at(project, pattern.pipeline, checkin).jobs.jobs:
            scripts += [script for step in job.steps for script in protected_files.scripts_in(step.run)]
    return scripts
