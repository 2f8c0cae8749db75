"""The checks of one check-in: what they found, and asking for those that are missing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from django.db.models import Q

from core.mirror import outbox
from core.mirror.models import Artifact, Project
from ocxlib.protocol import confinement, gate, globs, pages, planner, post_text
from ocxlib.protocol.constants import ASIDE, SERVER, Outcome, Role, State
from ocxlib.protocol.gate import CheckState
from ocxlib.protocol.messages import Request
from patterns.models import Pattern
from pipelines import progress
from runs.checks import PLAIN_FIELDS
from runs.models import Run

from . import posts
from .models import Change


@dataclass(frozen=True)
class Check:
    name: str
    required: bool
    state: CheckState
    run: Run | None = None

    @property
    def needs_go(self) -> bool:
        """Not so for a manual pattern that no gate names, which may well deploy."""
        is_held_by_ocx = self.run and self.run.sender.is_server and "manual" in self.run.request
        return self.state == CheckState.NEEDS_GO and bool(self.required or is_held_by_ocx)


def states(checks: Iterable[Check]) -> dict[str, CheckState]:
    return {each.name: each.state for each in checks}


def on(project: Project, checkin: str, required: Sequence[str], branch: str = "") -> list[Check]:
    """The required ones, and then the other patterns that have run on it. `branch` is one whose tip it is."""
    patterns = {each.name: each for each in Pattern.objects.filter(project=project, name__in=required)}
    named = Artifact.objects.filter(project=project, hash__in=[checkin, *(each.version for each in patterns.values())])
    positions = dict(named.values_list("hash", "position"))
    later = Run.objects.filter(project=project, position__gt=positions.get(checkin, 0), denied=False, shunned=False)
    runs: dict[str, list[Run]] = defaultdict(list, {name: [] for name in required})
    on_it = Q(started__checkin=checkin) | Q(request__checkout=checkin)
    if branch:  # a run finds its check-in only when it starts
        names = [branch, *(checkin[:length] for length in range(4, len(checkin)))]
        on_it |= Q(state=State.WAITING, held=False, request__checkout__in=names)
    for run in later.filter(on_it).exclude(pattern="").order_by("-position"):
        altered = run.request.keys() - PLAIN_FIELDS
        if run.pattern not in required:
            tells = not altered or (run.outcome == Outcome.FAILED and altered.isdisjoint(planner.SERVER_ONLY))
            counts = tells and bool(run.plan) and not (run.planned.user or run.planned.person)
        elif not altered and (pattern := patterns.get(run.pattern)):  # an earlier page may have checked less
            version = pattern.version
            counts = run.planned.pattern_version == version if run.plan else run.position > positions[version]
        else:
            counts = False
        if counts:
            runs[run.pattern].append(run)
    for name in required:  # such a run may yet find another, so it does not spare OCX from asking
        if not any(run.started or run.request["checkout"] == checkin for run in runs[name]):
            runs[name] = []
    return [_check(name, name in required, each, name in patterns) for name, each in runs.items()]


def _check(name: str, required: bool, runs: list[Run], has_pattern: bool) -> Check:
    if not runs:
        return Check(name, required, CheckState.MISSING if has_pattern else CheckState.BROKEN)
    found = [CheckState.FAILED if has_bad_file(run) else gate.state_of(run.outcome, held=run.held) for run in runs]
    index = gate.deciding(found)
    return Check(name, required, found[index], runs[index])


def has_bad_file(run: Run) -> bool:
    """A pipeline that is refused before it starts has a fault in the check-in, such as a broken file."""
    return run.outcome == Outcome.REFUSED and run.is_pipeline and not run.started


def is_safe_to_repeat(check: Check) -> bool:
    """Where no gate names the checks, a pattern that someone once ran by hand may be one that publishes."""
    if not (run := check.run) or run.planned.manual or not (pattern := _pattern(run)):
        return False
    return run.sender.is_server or (
        pattern.is_open_to(planner.Sender("", Role.DEVELOPER)) and not pattern.has_secrets()
    )


def suits_merged(check: Check, target: str) -> bool:
    """Of one that no gate names. A pattern that only this branch starts, and that has secrets, may deploy it."""
    if not (check.run and is_safe_to_repeat(check) and (pattern := _pattern(check.run))):
        return False
    settings = pages.Pattern.read(pattern.settings)
    is_for_target = globs.matches(target, settings.on, any_case=True)
    return not confinement.why_not(settings, confinement.Ref(ASIDE)) and (is_for_target or not pattern.has_secrets())


def _pattern(run: Run) -> Pattern | None:
    return Pattern.objects.filter(project=run.project_id, name=run.pattern, fault="").first()


def tests_of(check: Check) -> set[str]:
    """The jobs of a pipeline that have reports, and were not left out."""
    jobs = progress.of(check.run, check.run.jobs).states if check.run and check.run.has_jobs else []
    return {each.job.name for each in jobs if each.job.reports and each.status == Outcome.SUCCEEDED}


def ask(change: Change, names: Sequence[str], checkin: str, *, is_agents: bool, cause: str = "") -> None:
    """The gate's page chose them, so they are no person's runs."""
    patterns = Pattern.objects.filter(project=change.project) if is_agents else []
    held = {each.name for each in patterns if each.name in names and each.has_secrets(change.branch)}
    for name in names:
        fields = {"pattern": name, "checkout": checkin, "cause": cause or change.hash}
        request = Request.read(fields | {"manual": name in held or None})
        post = change.topic.reply(cause or change.hash, SERVER, post_text.post(request))
        outbox.add(change.project, post, key=posts.key(change))
