"""The checks of one check-in: what they found, and asking for those that are missing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from django.db.models import Q

from core.mirror import outbox
from core.mirror.models import Artifact, Project
from ocxlib.protocol import confinement, gate, pages, planner, post_text
from ocxlib.protocol.constants import SERVER, Outcome, Role
from ocxlib.protocol.gate import CheckState
from ocxlib.protocol.messages import Request
from patterns.models import Pattern
from runs.models import Run

from . import posts
from .models import Change

_PLAIN = {"pattern", "checkout", "asker", "cause", "manual", "retry", "scheduled"}
"""The fields of a request that cannot change its result. A pipeline's job and a build have others."""


@dataclass(frozen=True)
class Check:
    name: str
    required: bool
    state: CheckState
    run: Run | None = None


def states(checks: Iterable[Check]) -> dict[str, CheckState]:
    return {each.name: each.state for each in checks}


def on(project: Project, checkin: str, required: Sequence[str]) -> list[Check]:
    """The required ones, and then the other patterns that have run on it."""
    patterns = {each.name: each for each in Pattern.objects.filter(project=project, name__in=required)}
    named = Artifact.objects.filter(project=project, hash__in=[checkin, *(each.version for each in patterns.values())])
    positions = dict(named.values_list("hash", "position"))
    later = Run.objects.filter(project=project, position__gt=positions.get(checkin, 0), denied=False, shunned=False)
    runs: dict[str, list[Run]] = defaultdict(list, {name: [] for name in required})
    on_it = Q(started__checkin=checkin) | Q(request__checkout=checkin)
    for run in later.filter(on_it).exclude(pattern="").order_by("-position"):
        altered = run.request.keys() - _PLAIN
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
    return [_check(name, name in required, each, name in patterns) for name, each in runs.items()]


def _check(name: str, required: bool, runs: list[Run], has_pattern: bool) -> Check:
    if not runs:
        return Check(name, required, CheckState.MISSING if has_pattern else CheckState.BROKEN)
    found = [gate.state_of(run.outcome, held=run.held) for run in runs]
    index = gate.deciding(found)
    return Check(name, required, found[index], runs[index])


def is_safe_to_repeat(check: Check) -> bool:
    """Where no gate names the checks, a pattern that someone once ran by hand may be one that publishes."""
    if not (run := check.run) or run.planned.manual:
        return False
    is_open = planner.may_ask(planner.Sender("", Role.DEVELOPER), Pattern.active(run.project, check.name))
    return run.sender.is_server or (is_open and not has_secrets(run.project, check.name))


def has_secrets(project: Project, name: str, branch: str = "") -> bool:
    """Also those that other patterns lend to its jobs. A confined one lends them only on its own branches."""

    def lends(settings: pages.Pattern) -> bool:
        return name in settings.jobs_of and not confinement.why_not(settings, confinement.Ref(branch))

    return any(
        (each.name == name or lends(settings))
        and (settings.secrets or settings.apis or settings.homes or settings.user)
        for each in Pattern.objects.filter(project=project)
        if (settings := each.rules.settings)
    )


def ask(change: Change, names: Iterable[str], checkin: str, *, is_agents: bool, cause: str = "") -> None:
    """The gate's page chose them, so they are no person's runs."""
    for name in names:
        fields = {"pattern": name, "checkout": checkin, "cause": cause or change.hash}
        request = Request.read(
            fields | {"manual": (is_agents and has_secrets(change.project, name, change.branch)) or None}
        )
        post = change.topic.reply(cause or change.hash, SERVER, post_text.post(request))
        outbox.add(change.project, post, key=posts.key(change))
